"""Receipts under the WSGI middleware: Django's in Django, and the other libraries' in Flask.

It answers the payouts of ../README.md, and takes `fail` and `refuse` in `X-Then`.
"""

import os
import uuid
from functools import cache

import flask
import sqlalchemy
from django import conf, db, http, urls
from django.core.wsgi import get_wsgi_application
from psycopg_pool import ConnectionPool

import semel
import semel.receipts.django
import semel.receipts.psycopg
import semel.receipts.sqlalchemy
from semel.wsgi import SemelMiddleware

HOST, PORT = os.environ["POSTGRES"].split(":")
URL = f"://postgres@{HOST}:{PORT}/postgres"
INSERT = "INSERT INTO payouts VALUES (%s, %s)"


def pay(environ, execute):
    payout = str(uuid.uuid4())
    execute(INSERT, (payout, environ["HTTP_IDEMPOTENCY_KEY"]))
    if (then := environ.get("HTTP_X_THEN")) == "fail":
        raise RuntimeError("the test says to fail")
    return payout, 429 if then == "refuse" else 201


def view(request):
    """It knows nothing of the transaction, as a view that uses models does not."""
    payout, status = pay(request.META, db.connection.cursor().execute)
    return http.HttpResponse(payout, status=status)


server = {"ENGINE": "django.db.backends.postgresql", "HOST": HOST, "PORT": PORT}
server |= {"NAME": "postgres", "USER": "postgres", "CONN_MAX_AGE": None, "ATOMIC_REQUESTS": True}
conf.settings.configure(DATABASES={"default": server}, ROOT_URLCONF=(urls.path("payouts", view),))
in_django, in_flask = get_wsgi_application(), flask.Flask(__name__)


@in_flask.post("/payouts")
def route():
    transaction = flask.request.environ["semel.transaction"]
    if isinstance(transaction, sqlalchemy.orm.Session):
        return pay(flask.request.environ, transaction.connection().exec_driver_sql)
    return pay(flask.request.environ, transaction.execute)


@cache
def protected(library, ledger):
    if library == "django":
        receipts = semel.receipts.django.Receipts()
    elif library == "psycopg":
        pool = ConnectionPool(f"postgresql{URL}", min_size=1, open=True)
        receipts = semel.receipts.psycopg.Receipts(pool)
    else:
        engine = sqlalchemy.create_engine(f"postgresql+psycopg{URL}")
        receipts = semel.receipts.sqlalchemy.Receipts(engine)
    inner = in_django if library == "django" else in_flask
    return SemelMiddleware(
        inner, client=semel.Client(ledger), scope="const:acme", receipts=receipts
    )


def app(environ, start_response):
    if environ["PATH_INFO"] == "/ready":
        return flask.Response()(environ, start_response)
    return protected(environ["HTTP_X_ADAPTER"], environ["HTTP_X_LEDGER"])(environ, start_response)
