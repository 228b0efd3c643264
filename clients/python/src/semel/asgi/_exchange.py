"""One request, from its Reserve to an answer."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from .._attempt import AsyncAttempt
from .._errors import NotReserved
from .._http.headers import Headers
from .._http.outcomes import Outcomes
from .._http.refusal import Refusal
from .._http.responses import FOR_SEMEL, Response
from .._ledger import log
from .._run import Run, require_response
from .._waiting import await_ending
from ..v1 import ledger_pb2 as pb
from ._budget import Room
from ._capture import Capture
from ._metering import before_last_part, stating_costs
from ._request import Request
from ._settings import Handle, Settings
from ._types import App, Message, Send, encode_headers

# An answer this small is part of what a connection costs. A larger one is sent in such parts.
PART_BYTES = 16 << 10

HIDDEN = {name.encode() for name in FOR_SEMEL}


@dataclass
class Exchange:
    settings: Settings
    app: App
    request: Request
    send: Send

    def __post_init__(self) -> None:
        settings = self.settings
        self._outcomes = Outcomes(settings.rules, self.request, settings.client_budget.size)

    async def follow(self, reserve: pb.ReserveRequest) -> None:
        """Makes the Reserve, and does what its outcome says."""
        receipts = self.settings.receipts
        run = self.settings.client._run(receipts._resuming(reserve) if receipts else reserve)
        try:
            await self._follow(run, reserve.key.value)
        except Refusal as refusal:
            await self.refuse(refusal)
        finally:
            run.fail()
            self.request._room.give_back()

    async def pass_on(self, added: Headers) -> None:
        """Runs the application for a request that the ledger has not counted."""
        self.request._room.give_back()
        await self.app(self.request.asgi, self.request._receive_again, self._adding(added))

    async def refuse(self, refusal: Refusal) -> None:
        await self._send_whole(self._outcomes.refusal(refusal))

    async def _follow(self, run: Run, key: str) -> None:
        with suppress(NotReserved):
            await asyncio.wrap_future(run.reserved)
        work = self._outcomes.follow(run, key)
        if isinstance(work, Response):
            self.request._room.give_back()
            return await self._send_whole(work)
        if not work.hold:
            return await self.pass_on(work.added)

        attempt = self.request.asgi.setdefault("state", {})["semel"] = AsyncAttempt(work.hold)
        handle = self._attempt if work.hold.reservation.token else self._exempt
        await handle(run, attempt, work.added)

    async def _exempt(self, run: Run, attempt: AsyncAttempt, added: Headers) -> None:
        """If the response never ends, `follow` settles the work when the application returns."""

        async def settle() -> None:
            if attempt._hold.has_place or attempt._hold.true_costs:
                await await_ending(run.succeed(pb.Response()))

        request, send = self.request, before_last_part(self._adding(added), settle)
        request._room.give_back()
        await stating_costs(self.app, attempt)(request.asgi, request._receive_again, send)

    async def _attempt(self, run: Run, attempt: AsyncAttempt, added: Headers) -> None:
        """The key is settled before the response is sent, so that a retry finds it settled."""
        settings, request = self.settings, self.request
        room = Room(settings.response_budget)
        has_receipt = settings.receipts is not None
        capture = Capture(request._receive_again, settings.rules.endings, room, has_receipt)
        handle = partial(capture.produce, stating_costs(self.app, attempt), request.asgi)
        ending: pb.Response | Exception
        try:
            ending = require_response(await self._work(attempt, handle))
        except Exception as error:
            ending, settling = error, run.fail(error)
        else:
            is_streaming_on = ending is capture.ending and capture.is_streaming_on
            if settings.rules.costs is not None and is_streaming_on:
                return await self._commit_after_stream(run, ending, capture, added)
            settling = run.succeed(ending)
        # The application's response is sent only if the attempt ends as that response says.
        if ending is not capture.ending:
            capture.discard()
        await await_ending(settling)
        request._room.give_back()

        if ending is capture.ending:
            await capture.deliver(self._adding(added))
        elif isinstance(ending, Exception):
            raise ending
        else:
            await self._send_whole(self._outcomes.replay(run.answer(ending).response))

    async def _commit_after_stream(
        self, run: Run, kept: pb.Response, capture: Capture, added: Headers
    ) -> None:
        """A stream states its cost last, so its Commit waits for the stream to end in any way."""
        self.request._room.give_back()
        send = before_last_part(self._adding(added), lambda: await_ending(run.succeed(kept)))
        try:
            await capture.deliver(send)
        finally:
            run.succeed(kept)

    async def _work(self, attempt: AsyncAttempt, handle: Handle) -> pb.Response:
        around = partial(self.settings.around, attempt, handle, self.request)
        if not (receipts := self.settings.receipts):
            return await around()

        async def in_transaction(transaction: object) -> pb.Response:
            self.request.asgi["state"]["transaction"] = transaction
            return await around()

        return await receipts._attempt_on_loop(attempt._hold, in_transaction)

    def _adding(self, added: Headers) -> Send:
        """A `send` for the application's own response."""

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = (h for h in message.get("headers", ()) if h[0].lower() not in HIDDEN)
                message = {**message, "headers": [*own, *encode_headers(added)]}
            await self.send(message)

        return send

    async def _send_whole(self, response: Response) -> None:
        """A client that is too slow to read a large answer has it cut off, and can ask again."""
        settings, (status, headers, body) = self.settings, response
        head = {"type": "http.response.start", "status": status, "headers": encode_headers(headers)}
        room = Room(settings.client_budget)
        try:
            async with room.transfer(settings.client_timeout) as grow:
                if len(body) > PART_BYTES and not grow(len(body)):
                    raise Refusal.overloaded()
                await self.send(head)
                for start in range(0, len(body) or 1, PART_BYTES):
                    end = start + PART_BYTES
                    part = {"body": body[start:end], "more_body": end < len(body)}
                    await self.send({"type": "http.response.body", **part})
                    room.touch()
        except TimeoutError:
            log.warning("an answer was cut off, since its client did not read it")
        finally:
            room.give_back()
