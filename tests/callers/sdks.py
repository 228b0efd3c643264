"""Real SDKs, each of which sends a payout to a URL and notes the status of every try."""

import httpx
import increase
import requests
import stripe
from stripe._base_address import BaseAddresses

from processes import PATIENCE

RETRIES = 10

stripe.enable_telemetry = False


class Stripe:
    namespace = "stripe"
    Error = stripe.StripeError

    def __init__(self, url, on_status=lambda _: None, retries=RETRIES, timeout=PATIENCE):
        session = requests.Session()
        session.trust_env = False
        session.hooks["response"] = [lambda response, **_: on_status(response.status_code)]
        self.client = stripe.StripeClient(
            "loopback",
            base_addresses=dict.fromkeys(BaseAddresses.__annotations__, url),
            max_network_retries=retries,
            http_client=stripe.RequestsClient(timeout=timeout, session=session),
        )

    def pay(self, amount, key=None):
        options = {"idempotency_key": key} if key else {}
        return self.client.v1.payouts.create({"amount": amount, "currency": "eur"}, options)


class Increase:
    namespace = "increase"
    Error = increase.APIStatusError

    def __init__(self, url, on_status=lambda _: None, retries=RETRIES):
        hooks = {"response": [lambda response: on_status(response.status_code)]}
        self.client = increase.Increase(
            api_key="loopback",
            base_url=url,
            max_retries=retries,
            http_client=httpx.Client(trust_env=False, event_hooks=hooks),
        )

    def pay(self, amount, key=None):
        return self.client.ach_transfers.create(
            account_id="account_1", amount=amount, statement_descriptor="Rent", idempotency_key=key
        )
