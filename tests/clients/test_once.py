"""How each kind of work ends, while nothing goes wrong around it."""

import hashlib

import grpc
import pytest

from processes import eventually
from semel.v1 import ledger_pb2 as pb
from witness import PAID, SECOND

TOO_LARGE = 5 << 20


def names(headers):
    return [header.name for header in headers]


def test_work_runs_once_and_then_replays(client, reserve):
    headers = [{"name": "Link", "value": "é"}, {"name": "Link", "value": "2"}]
    response = pb.Response(status=201, headers=headers, body=b"\x00\xff")
    first = client.complete(reserve(body=b'{"a":1,"b":2}'), response)
    assert first == pb.ReserveResponse(outcome=pb.OUTCOME_ACQUIRED, response=response)

    again = client.ask(reserve(body=b'{"b": 2, "a": 1}'))
    response.headers.add(name="Idempotent-Replayed", value="true")
    assert (again.outcome, again.response) == (pb.OUTCOME_REPLAYED, response)

    other = client.ask(reserve(body=b'{"a":2}'))
    assert (other.outcome, other.response.status) == (pb.OUTCOME_CONFLICT, 409)
    assert (other.refusal.code, other.refusal.differs) == ("idempotency_conflict", ["body"])


def test_duplicates_that_share_a_client_run_the_work_once(client, reserve):
    runs = [client.once(reserve(wait=60 * SECOND)) for _ in range(20)]
    [winner] = eventually(lambda: [run for run in runs if run.began.done()])
    winner.work().finish(PAID).result()
    bodies = [run.unworked().result().response.body for run in runs if run is not winner]
    assert bodies == [b"paid"] * 19


def test_an_error_abandons_the_attempt_and_its_text_is_not_kept(client, witness, reserve):
    work = client.once(reserve()).work()
    assert "a secret" in work.fail("error").error("work").message
    assert client.ask(reserve()).outcome == pb.OUTCOME_UNRESOLVED
    record = witness.record(reserve())
    assert record.release_reason and "secret" not in record.release_reason
    assert (record.id, record.key_id) == (work.reservation.record_id, work.reservation.key_id)


@pytest.mark.not_for("rust", reason="Rust has no usual error for a timeout")
def test_a_record_says_that_a_timeout_abandoned_it(client, witness, reserve):
    client.once(reserve()).work().fail("timeout").error("work")
    assert witness.record(reserve()).release_reason == "timeout"


def test_an_error_with_no_effect_frees_the_key(client, reserve):
    client.once(reserve()).work().fail("no_effect").error("work")
    assert client.complete(reserve(body=b"[]"), PAID).outcome == pb.OUTCOME_ACQUIRED


@pytest.mark.parametrize("how", ["error", "no_effect"])
def test_a_resumed_attempt_inherits_the_checkpoint(client, reserve, how):
    first = client.once(reserve()).work()
    first.checkpoint(1, b"debited").result()
    first.fail(how).error("work")
    assert client.ask(reserve()).outcome == pb.OUTCOME_UNRESOLVED

    second = client.once(reserve(resume=True)).work()
    assert second.finish(PAID).result().outcome == pb.OUTCOME_ACQUIRED
    before, after = first.reservation, second.reservation
    assert (before.attempt, after.attempt) == (1, 2)
    assert after.checkpoint == pb.Checkpoint(step=1, data=b"debited")
    assert (after.record_id, after.key_id) == (before.record_id, before.key_id)
    assert after.fence > before.fence


def test_exempt_work_runs_every_time_until_a_limit_is_spent(client, reserve):
    request = reserve("", namespace="limited", method="GET")
    for _ in range(2):
        work = client.once(request).work()
        work.checkpoint(1).result()
        assert (work.reservation.attempt, work.is_lost()) == (0, False)
        answer = work.finish(PAID).result()
        assert answer.outcome == pb.OUTCOME_EXEMPT
        assert "RateLimit" in names(answer.response.headers)
    refused = client.ask(request)
    assert (refused.outcome, refused.response.status) == (pb.OUTCOME_RATE_LIMITED, 429)
    assert refused.refusal.rule == "calls"


def test_rate_limit_headers_are_added_and_never_stored(client, reserve):
    request = reserve(namespace="limited")
    for answer in (client.complete(request, PAID), client.ask(request)):
        assert answer.usage[0].remaining == 1
        assert names(answer.response.headers).count("RateLimit") == 1


@pytest.mark.parametrize("large", ["body", "headers"])
def test_a_response_too_large_to_send_still_completes_the_key(client, reserve, large):
    parts = {"body": bytes(TOO_LARGE), "headers": [{"name": "x", "value": "x" * TOO_LARGE}]}
    response = pb.Response(status=200, **{large: parts[large]})
    is_handed_back_whole = client.complete(reserve(), response).response == response
    assert is_handed_back_whole
    assert client.ask(reserve()).outcome == pb.OUTCOME_NOT_REPLAYABLE


def test_a_body_too_large_to_send_goes_as_its_digest(client, reserve):
    body = bytes(TOO_LARGE)
    assert client.complete(reserve(body=body), PAID).outcome == pb.OUTCOME_ACQUIRED
    assert client.ask(reserve(body=body + b"!")).outcome == pb.OUTCOME_CONFLICT

    # Every client must use the same digest, or they would not replay each other's work.
    by_digest = reserve()
    by_digest.payload.digest = hashlib.sha256(body).digest()
    assert client.ask(by_digest).outcome == pb.OUTCOME_REPLAYED


def test_a_bad_request_names_its_cause(client, reserve):
    error = client.once(reserve(namespace="nowhere")).unworked().error("ledger")
    assert (error.code, error.reason) == (grpc.StatusCode.INVALID_ARGUMENT, "UNKNOWN_NAMESPACE")
    assert "nowhere" in error.message


def test_get_reads_a_record(client, reserve):
    get = pb.GetRequest(key=reserve().key)
    assert client.call(get).error("ledger").reason == "NO_RECORD"
    client.complete(reserve(), PAID)
    assert client.call(get).result().record.response == PAID


def test_admit_charges_the_limits(client, scope):
    request = pb.AdmitRequest(namespace="limited", scope=scope, cost=2)
    first, second = (client.call(request).result() for _ in range(2))
    assert (first.admitted, first.usage[0].remaining) == (True, 0)
    assert "RateLimit" in names(first.headers)
    assert (second.admitted, second.response.status) == (False, 429)


def test_claims_are_kept_unless_they_are_given_back(client, reserve, scope):
    account = {"account": scope}

    def project(key):
        return reserve(key, attributes=account, claims=[pb.Claim(quota="projects")])

    declined = client.once(project("a")).work()
    declined.give_back_claims()
    declined.finish(pb.Response(status=402)).result()

    kept = client.once(project("b")).work()
    kept.finish(PAID).result()
    assert client.ask(project("c")).outcome == pb.OUTCOME_QUOTA_EXCEEDED

    update = pb.UpdateClaimsRequest(attributes=account, give_back=kept.reservation.claims)
    assert client.call(update).result().applied
    assert client.complete(project("c"), PAID).outcome == pb.OUTCOME_ACQUIRED
