"""A busy client's calls share a stream, and mean there what they mean alone."""

import secrets
from contextlib import closing

import grpc
import pytest

from link import Link
from processes import PATIENCE, eventually
from remote import FOLDER
from semel.v1 import ledger_pb2 as pb
from witness import PAID, SECOND, count


@pytest.fixture
def replica(processes, etcd):
    return processes.replica(etcd, policy=FOLDER / "policy.toml")


def streamed(replica):
    return count(replica, "semel_streamed_calls_total")


def on_stream(client, replica, act, calls=1):
    """Returns what `act` returns, once its calls were streamed. A stream soon closes when idle."""

    def attempt():
        for order in [client.call(pb.AdmitRequest(scope="busy")) for _ in range(20)]:
            order.result()
        before = streamed(replica)
        result = act()
        return [result] if streamed(replica) == before + calls else None

    return eventually(attempt)[0]


def open_stream(client, replica):
    on_stream(client, replica, lambda: client.call(pb.AdmitRequest(scope="shop")).result())


def test_work_errors_and_traces_travel_on_the_stream(connect, replica, witness, reserve):
    client, trace = connect(replica.url), secrets.token_hex(16)

    def pay():
        request = reserve(secrets.token_hex(8))
        client.once(request, traceparent=f"00-{trace}-{'1' * 16}-01").work().finish(PAID).result()
        return request

    request = on_stream(client, replica, pay, calls=2)
    assert witness.record(request).trace_id == trace
    assert on_stream(client, replica, lambda: client.ask(request)).response.body == PAID.body

    unknown = pb.AdmitRequest(namespace="nowhere", scope="shop")
    error = on_stream(client, replica, lambda: client.call(unknown).error("ledger"))
    assert (error.code, error.reason) == (grpc.StatusCode.INVALID_ARGUMENT, "UNKNOWN_NAMESPACE")


def test_calls_in_flight_on_a_broken_stream_are_resent(connect, replica, witness, reserve):
    with closing(Link(replica.url)) as link:
        client = connect(link.url, resend_for_ms=PATIENCE * 1000)
        open_stream(client, replica)
        link.lose_replies()
        requests = [reserve(str(number), hold=120 * SECOND) for number in range(5)]
        runs = [client.once(request) for request in requests]
        for request in requests:
            witness.wait_for(request, pb.STATE_IN_PROGRESS)
        link.mend()
        for run in runs:
            assert run.work().finish(PAID).result().outcome == pb.OUTCOME_ACQUIRED
        open_stream(client, replica)


def test_a_stream_on_an_old_connection_is_replaced_and_its_waiting_call_is_answered(
    processes, etcd, connect, reserve
):
    replica = processes.replica(etcd, "--max-connection-age=3s", policy=FOLDER / "policy.toml")
    client, request = connect(replica.url), reserve(wait=60 * SECOND, hold=120 * SECOND)
    work = client.once(request).work()
    open_stream(client, replica)
    duplicate = client.once(request)
    # Once it is old, the connection is silent for longer than a frozen replica may be.
    assert duplicate.is_waiting_after(10)
    open_stream(client, replica)
    work.finish(PAID).result()
    assert duplicate.unworked().result().outcome == pb.OUTCOME_REPLAYED
    # Had the duplicate been cut and sent again, its answer would count as a second brief one.
    assert count(replica, "semel_call_duration_seconds_bucket", method="Reserve", le="5") == 1
