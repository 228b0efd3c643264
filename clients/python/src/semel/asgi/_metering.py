"""Watches the application's response for its true costs, and for its end."""

from collections.abc import Awaitable, Callable

from .._attempt import AsyncAttempt
from .._http.costs import true_costs
from ._types import App, Message, Receive, Scope, Send, decode_headers


def stating_costs(app: App, attempt: AsyncAttempt) -> App:
    """The application, with its Semel-Cost header passed on to the attempt."""

    async def watched(asgi: Scope, receive: Receive, send: Send) -> None:
        async def read_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": list(message.get("headers", ()))}
                for name, amount in true_costs(decode_headers(message["headers"])).items():
                    attempt.set_cost(name, amount)
            await send(message)

        await app(asgi, receive, read_and_send)

    return watched


def before_last_part(send: Send, finish: Callable[[], Awaitable[None]]) -> Send:
    """A `send` that calls `finish` before the response ends.

    A client that has its whole response then finds its costs counted and its place free.
    """

    async def finish_and_send(message: Message) -> None:
        if message["type"] == "http.response.body" and not message.get("more_body", False):
            await finish()
        await send(message)

    return finish_and_send
