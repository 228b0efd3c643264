"""Pieces of work that many tests run."""

from datetime import timedelta

import pytest

from semel.v1 import ledger_pb2 as pb

SECOND = timedelta(seconds=1)
PAID = pb.Response(status=201, headers=[pb.Header(name="location", value="/1")], body=b"paid")


def pay(_attempt):
    return PAID


def never(_attempt):
    pytest.fail("the work ran")


def raising(error):
    def work(_attempt):
        raise error

    return work
