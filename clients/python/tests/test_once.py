"""How each kind of work ends, under both clients."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import semel
from semel.v1 import ledger_pb2 as pb
from works import PAID, SECOND, never, pay, raising


def test_work_runs_once_and_then_replays(client, reserve):
    request = reserve(body=b'{"a":1,"b":2}')
    first = client.once(request, pay)
    assert (first.outcome, first.response, first.refusal) == (pb.OUTCOME_ACQUIRED, PAID, None)
    assert request == reserve(body=b'{"a":1,"b":2}')

    again = client.once(reserve(body=b'{"b": 2, "a": 1}'), never)
    assert (again.outcome, again.response.body) == (pb.OUTCOME_REPLAYED, b"paid")
    assert [header.name for header in again.response.headers] == ["location", "Idempotent-Replayed"]

    other = client.once(reserve(body=b'{"a":2}'), never)
    assert (other.response.status, other.refusal.code) == (409, "idempotency_conflict")


def test_threads_that_share_a_client_and_a_request_run_the_work_once(client, reserve):
    request, runs = reserve(wait=60 * SECOND), []

    def work(attempt):
        runs.append(attempt.reservation.attempt)
        return PAID

    with ThreadPoolExecutor(16) as pool:
        bodies = set(pool.map(lambda _: client.once(request, work).response.body, range(16)))
    assert (runs, bodies) == ([1], {b"paid"})


def test_an_exception_abandons_the_attempt(client, reserve):
    with pytest.raises(TimeoutError, match="the bank"):
        client.once(reserve(), raising(TimeoutError("the bank")))
    assert client.once(reserve(), never).outcome == pb.OUTCOME_UNRESOLVED


def test_work_that_returns_no_response_abandons_the_attempt(client, reserve, state):
    with pytest.raises(TypeError, match="must return a Response, not dict"):
        client.once(reserve(), lambda _: {"status": 201})
    assert state() == pb.STATE_ABANDONED


def test_no_effect_frees_the_key(client, reserve):
    with pytest.raises(semel.NoEffect):
        client.once(reserve(), raising(semel.NoEffect()))
    assert client.once(reserve(body=b"[]"), pay).outcome == pb.OUTCOME_ACQUIRED


def test_no_effect_from_inner_work_does_not_free_the_outer_key(client, direct, reserve, state):
    with pytest.raises(semel.NoEffect):
        client.once(reserve(), lambda _: direct.once(reserve("inner"), raising(semel.NoEffect())))
    assert state() == pb.STATE_ABANDONED
    assert client.once(reserve("inner"), pay).outcome == pb.OUTCOME_ACQUIRED


def test_a_resumed_attempt_inherits_the_checkpoint(client, reserve):
    seen = []

    def work(attempt):
        seen.append(attempt.reservation)
        if attempt.reservation.attempt == 1:
            attempt.checkpoint(1, b"debited")
            raise semel.NoEffect
        return PAID

    with pytest.raises(semel.NoEffect):
        client.once(reserve(), work)
    client.once(reserve(resume=True), work)
    first, second = seen
    assert second.checkpoint == pb.Checkpoint(step=1, data=b"debited")
    assert second.record_id == first.record_id
    assert second.fence > first.fence


def test_exempt_work_runs_every_time(client, reserve):
    def work(attempt):
        attempt.checkpoint(1)
        assert (attempt.reservation.attempt, attempt.wait_lost(0.01)) == (0, False)
        return PAID

    for _ in range(2):
        assert client.once(reserve(method="GET"), work).outcome == pb.OUTCOME_EXEMPT


@pytest.mark.parametrize(
    "response",
    [
        pb.Response(status=200, body=bytes(5 << 20)),
        pb.Response(status=200, headers=[pb.Header(name="x", value="x" * (5 << 20))]),
    ],
    ids=["body", "headers"],
)
def test_a_response_too_large_to_send_still_completes_the_key(client, reserve, response):
    assert client.once(reserve(), lambda _: response).response == response
    assert client.once(reserve(), never).outcome == pb.OUTCOME_NOT_REPLAYABLE


def test_a_body_too_large_to_send_goes_as_its_digest(client, reserve):
    body = bytes(5 << 20)
    assert client.once(reserve(body=body), pay).outcome == pb.OUTCOME_ACQUIRED
    assert client.once(reserve(body=body), never).outcome == pb.OUTCOME_REPLAYED
    assert client.once(reserve(body=body + b"!"), never).outcome == pb.OUTCOME_CONFLICT


def test_a_bad_request_names_its_cause(client, reserve):
    with pytest.raises(semel.NotReserved, match=r"UNKNOWN_NAMESPACE: .*nowhere"):
        client.once(reserve(namespace="nowhere"), never)


def test_rate_limit_headers_are_added_and_never_stored(client, reserve):
    for outcome in (pb.OUTCOME_ACQUIRED, pb.OUTCOME_REPLAYED):
        answer = client.once(reserve(namespace="limited"), pay)
        assert (answer.outcome, answer.usage[0].remaining) == (outcome, 1)
        assert [header.name for header in answer.response.headers].count("RateLimit") == 1
    assert len(PAID.headers) == 1


def test_admit_charges_the_limits(client, reserve):
    request = pb.AdmitRequest(namespace="limited", scope=reserve().key.scope)
    assert [client.admit(request).admitted for _ in range(3)] == [True, True, False]


def test_claims_are_kept_and_given_back(client, reserve):
    account = {"account": reserve().key.scope}

    def claim(resource):
        return pb.Claim(quota="projects", resource=resource)

    def create(name, work):
        return client.once(reserve(name, attributes=account, claims=[claim(name)]), work).outcome

    def decline(attempt):
        attempt.give_back_claims()
        return pb.Response(status=402)

    assert create("a", decline) == pb.OUTCOME_ACQUIRED
    assert create("b", pay) == pb.OUTCOME_ACQUIRED
    assert create("c", never) == pb.OUTCOME_QUOTA_EXCEEDED
    update = pb.UpdateClaimsRequest(attributes=account, give_back=[claim("b")])
    assert client.update_claims(update).applied
    assert create("c", pay) == pb.OUTCOME_ACQUIRED


@pytest.mark.parametrize(
    ("error", "reason"), [(KeyError("a secret"), "KeyError"), (TimeoutError(), "timeout")]
)
def test_an_abandoned_record_says_why(client, direct, reserve, error, reason):
    key_ids = []

    def work(attempt):
        key_ids.append(attempt.key_id)
        raise error

    with pytest.raises(type(error)):
        client.once(reserve(), work)
    record = direct.get(pb.GetRequest(key=reserve().key)).record
    assert record.release_reason == reason
    assert record.key_id and key_ids == [record.key_id]
