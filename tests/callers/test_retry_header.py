"""With `errors.retry_header`, an SDK retries exactly the refusals that can pass."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from processes import PATIENCE
from sdks import Increase, Stripe


def tries_at_a_conflict(sdk, url):
    statuses = []
    sdk(url).pay(100, key="rent")
    with pytest.raises(sdk.Error):
        sdk(url, statuses.append, retries=1).pay(999, key="rent")
    return statuses


def pay_while_the_first_runs(sdk, url, api):
    """The first request ends once the second has been told that it is in progress."""
    api.may_answer.clear()
    with ThreadPoolExecutor() as threads:
        threads.submit(sdk(url).pay, 100, key="rent")
        assert api.has_begun.wait(PATIENCE)
        return sdk(url, lambda _: api.may_answer.set()).pay(100, key="rent")


@pytest.mark.parametrize("sdk", [Stripe, Increase])
def test_a_conflict_is_not_retried(sdk, gateway):
    assert tries_at_a_conflict(sdk, gateway(f"--namespace={sdk.namespace}")) == [409]


@pytest.mark.parametrize("sdk", [Stripe, Increase])
def test_a_request_in_progress_is_retried_until_it_replays(sdk, gateway, api):
    payout = pay_while_the_first_runs(sdk, gateway(f"--namespace={sdk.namespace}"), api)
    assert (payout.id, len(api.payouts)) == ("po_1", 1)


def test_without_the_header_stripe_retries_a_conflict(gateway):
    assert tries_at_a_conflict(Stripe, gateway()) == [409, 409]


def test_without_the_header_increase_gives_up_on_a_request_in_progress(gateway, api):
    with pytest.raises(Increase.Error, match="idempotency_in_progress"):
        pay_while_the_first_runs(Increase, gateway(), api)
