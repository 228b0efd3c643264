"""True costs pass through receipts, and a receipt's answer costs nothing."""

import pytest

import semel
from rig import start_replica
from semel.v1 import ledger_pb2 as pb

POLICY = 'limit.tokens = { max = 1000, window = "1h", cost = "tokens" }'


def used(ledger):
    with semel.Client(ledger) as client:
        [usage] = client.get_usage(pb.GetUsageRequest(scope="acme")).usage
    return usage.used


@pytest.mark.parametrize(
    "adapter", ["psycopg", "asgi-psycopg-async", "pg", "express", "jdbc", "servlet"]
)
def test_work_pays_its_true_cost_and_a_receipt_pays_nothing(send, processes, etcd, key):
    first, empty = (start_replica(processes, etcd, f"{key}-{n}", POLICY).url for n in (1, 2))

    assert send(first, estimate="100", then="fail").status_code == 500
    assert used(first) == 7
    paid = send(first, estimate="100")
    assert (paid.status_code, used(first)) == (201, 14)

    assert (send(empty, estimate="100").text, used(empty)) == (paid.text, 0)
