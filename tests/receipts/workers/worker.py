"""The worker for Python's libraries. ../README.md has its contract."""

import asyncio
import dataclasses
import inspect
import logging
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cache, partial
from operator import methodcaller

import django.conf
import django.db
import sqlalchemy
import uvicorn
from behind_gateway import with_receipt
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import semel
import semel.receipts.django
import semel.receipts.psycopg
import semel.receipts.sqlalchemy
from semel.asgi import SemelMiddleware
from semel.v1 import ledger_pb2 as pb

ADDRESS, POSTGRES = sys.argv[1:]
POOL_SIZE = 12
THREADS = ThreadPoolExecutor(64)
INSERT = "INSERT INTO payouts VALUES (%(id)s, %(key)s)"
INSERT_TEXT = sqlalchemy.text("INSERT INTO payouts VALUES (:id, :key)")

host, port = POSTGRES.split(":")
server = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "HOST": host, "PORT": port}
roles = ["default", "postgres", "read_committed", "repeatable_read", "serializable"]
django.conf.settings.configure(DATABASES={role: {**server, "USER": role} for role in roles})

blocking_client, async_client = cache(semel.Client), cache(semel.AsyncClient)


@cache
def pool(role):
    url = f"postgresql://{role}@{POSTGRES}/postgres"
    return ConnectionPool(url, min_size=1, max_size=POOL_SIZE, open=True)


@cache
def receipts_for(library, role):
    url = f"://{role}@{POSTGRES}/postgres"
    match library:
        case "psycopg":
            return semel.receipts.psycopg.Receipts(pool(role))
        case "psycopg-async":
            connections = AsyncConnectionPool(
                f"postgresql{url}", min_size=1, max_size=POOL_SIZE, open=True
            )
            return semel.receipts.psycopg.AsyncReceipts(connections)
        case "sqlalchemy":
            engine = sqlalchemy.create_engine(f"postgresql+psycopg{url}")
            return semel.receipts.sqlalchemy.Receipts(engine)
        case "sqlalchemy-async":
            engine = create_async_engine(f"postgresql+asyncpg{url}")
            return semel.receipts.sqlalchemy.AsyncReceipts(engine)
        case "django":
            return semel.receipts.django.Receipts(role)


class Payout:
    """The work. By default it commits SQLAlchemy's session, as most code for SQLAlchemy does."""

    def __init__(self, request):
        self.row = {"id": str(uuid.uuid4()), "key": request.headers["idempotency-key"]}
        self.then = request.headers.get("x-then")
        self.inserts = range(2 if self.then == "repeat" else 1)
        self.is_metered = "x-estimate" in request.headers
        self.sql = request.headers.get("x-sql")
        self.session_call = methodcaller(request.headers.get("x-session", "commit"))

    def make(self, attempt, transaction):
        for _ in self.inserts:
            if isinstance(transaction, sqlalchemy.orm.Session):
                transaction.execute(INSERT_TEXT, self.row)
                if self.sql:
                    transaction.execute(sqlalchemy.text(self.sql))
                self.session_call(transaction)
            else:
                transaction.cursor().execute(INSERT, self.row)
                if self.sql:
                    transaction.cursor().execute(self.sql)
        return self.finish(attempt)

    async def make_async(self, attempt, transaction):
        for _ in self.inserts:
            if isinstance(transaction, sqlalchemy.ext.asyncio.AsyncSession):
                await transaction.execute(INSERT_TEXT, self.row)
                if self.sql:
                    await transaction.execute(sqlalchemy.text(self.sql))
                await self.session_call(transaction)
            else:
                await transaction.execute(INSERT, self.row)
                if self.sql:
                    await transaction.execute(self.sql)
        return self.finish(attempt)

    def finish(self, attempt):
        if self.is_metered:
            attempt.set_cost("tokens", 7)
        if self.then == "fail":
            raise RuntimeError("the test says to fail")
        if self.then == "decline":
            attempt.give_back_claims()
        body = self.row["id"].encode().ljust(2 << 20 if self.then == "large" else 0)
        headers = [pb.Header(name="x-payout", value=self.row["id"])]
        return pb.Response(status=429 if self.then == "refuse" else 201, headers=headers, body=body)


def to_http(response, **more):
    headers = {header.name: header.value for header in response.headers}
    return Response(response.body, response.status, headers | more)


async def call(function, *arguments, **options):
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **options)

    def run():
        try:
            return function(*arguments, **options)
        finally:
            django.db.connections.close_all()

    return await asyncio.get_running_loop().run_in_executor(THREADS, run)


@cache
def middleware(library, role, ledger):
    async def handler(asgi, receive, send):
        request = Request(asgi)
        payout = Payout(request)
        make = payout.make_async if library.endswith("async") else payout.make
        response = await call(make, request.state.semel, request.state.transaction)
        await to_http(response)(asgi, receive, send)
        if payout.then == "fail-late":
            raise RuntimeError("the test says to fail")

    receipts = receipts_for(library, role)
    return SemelMiddleware(
        handler,
        client=async_client(ledger),
        scope=lambda _: "acme",
        costs={"tokens": "header:X-Estimate"},
        receipts=receipts,
    )


def without_receipt(role, client, reserve, work):
    def in_transaction(attempt):
        with pool(role).connection() as connection:
            return work(attempt, connection)

    reserve.resume = True
    return client.once(reserve, in_transaction)


async def choose(request):
    """The ASGI application that answers this request."""
    path, headers = request.url.path, request.headers
    if path == "/ready":
        return Response()
    adapter, role, ledger = headers["x-adapter"], headers["x-role"], headers["x-ledger"]
    if adapter == "gateway":
        work = partial(Payout(request).make, None)
        return to_http(await call(with_receipt, pool(role), headers, work))

    library, is_async = adapter.removeprefix("asgi-"), adapter.endswith("async")
    receipts = receipts_for(library, role)
    client = async_client(ledger) if is_async else blocking_client(ledger)
    if path == "/reconcile":
        return JSONResponse(dataclasses.asdict(await call(receipts.reconcile, client)))
    if path == "/migrate":
        return JSONResponse(await call(receipts.migrate))
    if path == "/prune":
        return JSONResponse(await call(receipts.prune, grace=timedelta(days=1), piece=2))
    if adapter != library:
        return middleware(library, role, ledger)

    key = "" if headers.get("x-then") == "exempt" else headers["idempotency-key"]
    reserve = pb.ReserveRequest(
        key=pb.Key(scope="acme", value=key, method="POST", path=path),
        payload=pb.Payload(content_type=headers["content-type"], body=await request.body()),
        claims=[pb.Claim(quota="payouts", resource=name) for name in headers.getlist("x-claim")],
        costs={"tokens": int(headers.get("x-estimate", 0))},
    )
    once = partial(without_receipt, role) if adapter == "python-bare" else receipts.once
    payout = Payout(request)
    answer = await call(once, client, reserve, payout.make_async if is_async else payout.make)
    return to_http(answer.response, **{"x-outcome": str(answer.outcome)})


async def app(asgi, receive, send):
    try:
        await (await choose(Request(asgi, receive)))(asgi, receive, send)
    except Exception as error:
        await Response(repr(error), 500)(asgi, receive, send)


logging.disable(logging.ERROR)
host, port = ADDRESS.split(":")
uvicorn.run(app, host=host, port=int(port), lifespan="off", timeout_keep_alive=600)
