"""Stripe's own SDK retries by itself, with one key. Behind the gateway the API runs once."""

import pytest

from network import Network, lose_the_answer
from processes import PATIENCE
from sdks import Stripe


@pytest.fixture
def pays_once(serve, api, gateway):
    def pays_once(faults, **options):
        payout = Stripe(serve(Network(gateway(), faults)), **options).pay(95000)
        assert payout.id == "po_1"
        assert payout.last_response.headers["Idempotent-Replayed"] == "true"
        assert api.payouts == [b"amount=95000&currency=eur"]

    return pays_once


@pytest.fixture
def finish_after_the_retry(api):
    api.may_answer.clear()

    def fault(far):
        lose_the_answer(far)
        api.may_answer.set()

    return fault


def test_without_the_gateway_lost_answers_pay_three_times(serve, api):
    Stripe(serve(Network(api.url, [lose_the_answer] * 2))).pay(95000)
    assert len(api.payouts) == 3


def test_lost_answers(pays_once):
    pays_once([lose_the_answer] * 2)


def test_a_connection_dropped_during_the_work(api, pays_once, finish_after_the_retry):
    pays_once([lambda _: api.has_begun.wait(PATIENCE), finish_after_the_retry])


def test_a_timeout(pays_once, finish_after_the_retry):
    # No answer comes, so the first fault ends only when the SDK gives up and hangs up.
    pays_once([lose_the_answer, finish_after_the_retry], timeout=2)
