"""The guide's programs as written, and mistakes that a newcomer could make."""

import re
import subprocess
import sys

import django.conf
import django.db.transaction
import httpx
import psycopg
import pytest
import sqlalchemy
from fastapi import Depends, FastAPI, Request
from psycopg_pool import ConnectionPool
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import semel
import semel.receipts.django
import semel.receipts.psycopg
import semel.receipts.sqlalchemy
from api import serving
from postgres import Postgres
from processes import PATIENCE
from rig import FOLDER
from semel.asgi import SemelMiddleware
from semel.receipts import MIGRATION
from semel.v1 import ledger_pb2 as pb

GUIDE = (FOLDER / "../../docs/guides/receipts.md").read_text()
PYTHON, JS = (re.findall(rf"```{name}\n(.*?)```", GUIDE, re.DOTALL) for name in ("python", "js"))


@pytest.fixture(scope="module")
def postgres():
    with Postgres("fsync=off") as postgres:
        postgres.sql(f"{MIGRATION} CREATE TABLE payouts (payee text)")
        yield postgres


@pytest.fixture
def shop(postgres):
    postgres.sql("TRUNCATE payouts")
    return postgres


@pytest.fixture
def once(ledgers, key):
    request = pb.ReserveRequest(key=pb.Key(scope="acme", value=key))
    with semel.Client(ledgers.first) as client:
        yield lambda receipts, work: receipts.once(client, request, work)


def test_the_two_programs_pay_once_between_them(shop, ledgers):
    node, python = ["node", "--input-type=module"], [sys.executable]
    for command, program, ledger in (
        (node, JS[0], ledgers.first),
        (python, PYTHON[0], ledgers.empty),
    ):
        program = program.replace("postgresql:///shop", shop.url)
        program = program.replace("http://127.0.0.1:50051", ledger)
        options = {"cwd": FOLDER / "workers", "text": True, "timeout": PATIENCE}
        assert subprocess.check_output(command, input=program, **options) == "paid\n"
    assert shop.sql("SELECT * FROM payouts") == [("Ada",)]


@pytest.mark.parametrize("closes", [False, True])
def test_a_model_that_is_only_added_is_committed(shop, ledgers, key, closes):
    async def close_the_session(request: Request):
        async with request.state.transaction as session:
            yield session

    dependencies = [Depends(close_the_session)] if closes else []

    class Base(DeclarativeBase):
        pass

    class Payout(Base):
        __tablename__ = "payouts"
        payee: Mapped[str] = mapped_column(primary_key=True)

    url = shop.url.replace(":", "+psycopg:", 1)
    engine = create_async_engine(url, poolclass=sqlalchemy.NullPool)
    for ledger in ledgers.first, ledgers.empty:
        names = {"app": FastAPI(dependencies=dependencies), "ledger": semel.AsyncClient(ledger)}
        names |= {"engine": engine, "Payout": Payout, "Request": Request}
        exec(PYTHON[1], globals() | names)
        headers = {"X-Api-Key": "acme", "Idempotency-Key": key}
        with serving(names["app"]) as url, httpx.Client(trust_env=False, timeout=PATIENCE) as http:
            assert http.post(f"{url}/payouts", headers=headers).json() == {"paid": True}
    assert shop.sql("SELECT * FROM payouts") == [("Ada",)]


def test_work_that_swallows_its_transaction_is_not_committed(shop, once, record):
    def swallow_an_error(_attempt, connection):
        with pytest.raises(psycopg.errors.DivisionByZero):
            connection.execute("SELECT 1 / 0")
        return pb.Response(status=201)

    def roll_back(_attempt, _connection):
        raise psycopg.Rollback

    with ConnectionPool(shop.url, min_size=1, open=False) as pool:
        receipts = semel.receipts.psycopg.Receipts(pool)
        with pytest.raises(psycopg.errors.InFailedSqlTransaction):
            once(receipts, swallow_an_error)
        with pytest.raises(RuntimeError, match="use a savepoint"):
            once(receipts, roll_back)
    assert record().state == pb.STATE_ABANDONED


def test_an_engine_without_transactions_is_refused(shop, once):
    url = shop.url.replace(":", "+psycopg:", 1)
    engine = sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT")
    with pytest.raises(ValueError, match="AUTOCOMMIT"):
        once(semel.receipts.sqlalchemy.Receipts(engine), pytest.fail)


def test_an_engine_for_asyncio_is_not_taken_for_a_blocking_one():
    with pytest.raises(TypeError, match="need Engine, not AsyncEngine"):
        semel.receipts.sqlalchemy.Receipts(create_async_engine("postgresql+psycopg://"))


def test_django_refuses_an_outer_transaction_and_the_middleware(shop, once, ledgers):
    host, port = shop.address.split(":")
    server = {"ENGINE": "django.db.backends.postgresql", "HOST": host, "PORT": port}
    server |= {"NAME": "postgres", "USER": "postgres"}
    django.conf.settings.configure(DATABASES={"default": server})
    receipts = semel.receipts.django.Receipts()
    with django.db.transaction.atomic(), pytest.raises(RuntimeError, match="durable"):
        once(receipts, pytest.fail)
    with pytest.raises(TypeError, match="in the view"):
        SemelMiddleware(
            None, client=semel.AsyncClient(ledgers.first), scope="const:a", receipts=receipts
        )


def test_a_query_after_the_work_has_ended_is_refused_in_node(shop, ledgers, key):
    program = JS[0].replace("postgresql:///shop", shop.url).replace("payout-1", key)
    program = program.replace("http://127.0.0.1:50051", ledgers.first)
    program = program.replace("  return {", "  globalThis.late = transaction;\n  return {")
    ended = subprocess.run(
        ["node", "--input-type=module"],
        input=f"{program}late.query('SELECT 1');",
        cwd=FOLDER / "workers",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (ended.stdout, "Error: the transaction has ended" in ended.stderr) == ("paid\n", True)
