"""Handles each event once, from Stripe and from a sender of Standard Webhooks."""

import argparse
import os
from collections.abc import Callable

import standardwebhooks
import stripe
import uvicorn
from fastapi import FastAPI, Request, Response

from semel import AsyncClient
from semel.asgi import SemelMiddleware

# A delivery that the handler refuses frees its id, so a forged one cannot use up a real event's.
FREE_STATUSES = "3xx,4xx"


def make_app(stripe_secret: str, standard_secret: str, handle: Callable[[str], None]) -> FastAPI:
    """The handlers know nothing of Semel, so they work behind the gateway too.

    Every failure to verify is answered with 400. A 500 would abandon the id that the forger chose.
    """
    app = FastAPI()
    standard = standardwebhooks.Webhook(standard_secret)

    @app.post("/stripe")
    async def from_stripe(request: Request) -> Response:
        body, signature = await request.body(), request.headers.get("Stripe-Signature")
        try:
            event = stripe.Webhook.construct_event(body, signature, stripe_secret)
        except Exception:
            return Response(status_code=400)
        handle(event.id)
        return Response()

    @app.post("/standard")
    async def from_standard_sender(request: Request) -> Response:
        body = await request.body()
        try:
            standard.verify(body, dict(request.headers))
        except Exception:
            return Response(status_code=400)
        handle(request.headers["Webhook-Id"])
        return Response()

    return app


def protect(app: FastAPI, ledger: AsyncClient) -> None:
    app.add_middleware(
        SemelMiddleware,
        client=ledger,
        only=lambda request: request.path == "/stripe",
        namespace="stripe",
        scope="const:stripe",
        key="json:/id",
        free_statuses=FREE_STATUSES,
    )
    app.add_middleware(
        SemelMiddleware,
        client=ledger,
        only=lambda request: request.path == "/standard",
        namespace="standard-webhooks",
        scope="const:sender",
        key="header:Webhook-Id",
        free_statuses=FREE_STATUSES,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ledger", default="http://127.0.0.1:50051")
    parser.add_argument("--port", type=int, default=3000)
    arguments = parser.parse_args()

    secrets = os.environ["STRIPE_WEBHOOK_SECRET"], os.environ["STANDARD_WEBHOOK_SECRET"]
    app = make_app(*secrets, lambda event: print(f"handled {event!r}", flush=True))
    protect(app, AsyncClient(arguments.ledger))
    uvicorn.run(app, port=arguments.port)


if __name__ == "__main__":
    main()
