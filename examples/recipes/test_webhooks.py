"""Deliveries signed by the senders' own libraries, through the middleware and the gateway."""

import json
import re
import shlex
import uuid
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
import standardwebhooks
import stripe
from webhooks import make_app, protect

import semel
from api import serving
from processes import PATIENCE

ROOT = Path(__file__).parents[2]
SECRET, WRONG_SECRET = "whsec_cmVhbA==", "whsec_Zm9yZ2Vk"


def from_stripe(event, secret, amount, delivery):
    fields = {"id": event, "object": "event", "amount": amount, "pending_webhooks": delivery}
    body = json.dumps(fields)
    signature = stripe.WebhookSignature.generate_signature_header(body, secret)
    return body, {"Stripe-Signature": signature}


def from_standard_sender(event, secret, amount, delivery):
    body, seconds = json.dumps({"amount": amount}), int(datetime.now(UTC).timestamp()) + delivery
    signature = standardwebhooks.Webhook(secret).sign(
        event, datetime.fromtimestamp(seconds, UTC), body
    )
    return body, {
        "Webhook-Id": event,
        "Webhook-Timestamp": str(seconds),
        "Webhook-Signature": signature,
    }


SENDERS = {"stripe": from_stripe, "standard": from_standard_sender}


def flags_in_the_guide(sender):
    guide = (ROOT / "docs/guides/webhooks.md").read_text().replace("\\\n", "")
    return shlex.split(
        re.search(rf"^semel gateway \S+ \S+ +(--namespace {sender}.*)", guide, re.M)[1]
    )


@pytest.fixture(scope="module")
def url(shared, etcd):
    return shared.replica(etcd, policy=ROOT / "examples/policies/webhooks.toml").url


@pytest.mark.parametrize("sender", SENDERS)
@pytest.mark.parametrize("edge", ["middleware", "gateway"])
def test_only_the_real_event_is_handled_and_only_once(processes, url, edge, sender):
    event, handled = f"evt_{uuid.uuid4().hex}", []
    app = make_app(SECRET, SECRET, handled.append)
    if edge == "middleware":
        protect(app, semel.AsyncClient(url))

    with serving(app) as address, httpx.Client(trust_env=False, timeout=PATIENCE) as http:
        if edge == "gateway":
            flags = [f"--ledger={url}", f"--upstream={address}", *flags_in_the_guide(sender)]
            address = processes.semel("gateway", *flags).url

        def deliver(secret, amount, delivery=1, garbled=False):
            body, headers = SENDERS[sender](event, secret, amount, delivery)
            headers["Content-Type"] = "application/json"
            if garbled:
                headers |= {"Stripe-Signature": b"t=\xff,v1", "Webhook-Signature": b"\xff"}
            response = http.post(f"{address}/{sender}", content=body, headers=headers)
            return response.status_code, "Idempotent-Replayed" in response.headers

        assert deliver(WRONG_SECRET, 999) == (400, False)
        assert deliver(WRONG_SECRET, 999, garbled=True) == (400, False)
        assert deliver(SECRET, 5) == (200, False)
        assert deliver(SECRET, 5, delivery=2) == (200, True)
        assert deliver(WRONG_SECRET, 999) == (409, False)
    assert handled == [event]
