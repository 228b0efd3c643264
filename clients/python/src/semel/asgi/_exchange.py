"""One request, from its Reserve to an answer."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from .._attempt import AsyncAttempt
from .._errors import NoEffect, NotCommitted, NotReserved, is_passing
from .._http.codings import negotiate
from .._http.headers import Headers
from .._http.refusal import Refusal
from .._http.responses import FOR_SEMEL, Response, framed, from_kept, to_headers
from .._ledger import log
from .._run import Run, require_response
from ..v1 import ledger_pb2 as pb
from ._budget import Room
from ._capture import Capture
from ._describe import UNACCEPTABLE_KEY
from ._metering import before_last_part, stating_costs
from ._request import Request
from ._settings import Handle, Settings
from ._types import App, Message, Send, encode_headers

# The seconds that a response waits for the work's last call, which then goes on without it.
SETTLE_PATIENCE = 5

# An answer this small is part of what a connection costs. A larger one is sent in such parts.
PART_BYTES = 16 << 10

HIDDEN = {name.encode() for name in FOR_SEMEL}


@dataclass
class Exchange:
    settings: Settings
    app: App
    request: Request
    send: Send

    async def follow(self, reserve: pb.ReserveRequest) -> None:
        """Makes the Reserve, and does what its outcome says."""
        run = self.settings.client._run(reserve)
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
        await self._send_refusal(self.settings.wording.render(refusal))

    async def _follow(self, run: Run, key: str) -> None:
        settings, request = self.settings, self.request
        exposing = settings.cors.exposing(request._headers)
        try:
            reply = await asyncio.wrap_future(run.reserved)
        except NotReserved as error:
            # Such as a path that is too long, or an attribute that the request lacks.
            if error.reason == "BAD_REQUEST":
                raise Refusal(400, "bad_request", error.message) from None
            log.warning("a Reserve failed: %s", error)
            if key or not is_passing(error) or request.method not in settings.pass_when_down:
                raise Refusal.ledger_unavailable() from None
            return await self.pass_on(exposing)

        if not (hold := run.begin()):
            if key == UNACCEPTABLE_KEY and not reply.refusal.rule:
                raise Refusal.body_too_large(settings.max_body_bytes)
            if reply.outcome == pb.OUTCOME_REPLAYED:
                return await self._send_replay(reply.response)
            return await self._send_refusal(from_kept(reply.response))
        if hold.is_lost():
            log.warning("a hold ran out before its Reserve was answered")
            run.fail(NoEffect())
            raise Refusal.ledger_unavailable()

        attempt = request.asgi.setdefault("state", {})["semel"] = AsyncAttempt(hold)
        added = to_headers(reply.headers) + exposing
        if reply.outcome == pb.OUTCOME_EXEMPT:
            return await self._exempt(run, attempt, added)
        await self._attempt(run, attempt, added)

    async def _exempt(self, run: Run, attempt: AsyncAttempt, added: Headers) -> None:
        """If the response never ends, `follow` settles the work when the application returns."""

        async def settle() -> None:
            if attempt._hold.has_place or attempt._hold.true_costs:
                await _wait(run.succeed(pb.Response()))

        request, send = self.request, before_last_part(self._adding(added), settle)
        request._room.give_back()
        await stating_costs(self.app, attempt)(request.asgi, request._receive_again, send)

    async def _attempt(self, run: Run, attempt: AsyncAttempt, added: Headers) -> None:
        """The key is settled before the response is sent, so that a retry finds it settled."""
        settings, request = self.settings, self.request
        room = Room(settings.response_budget)
        capture = Capture(request._receive_again, settings.endings, room)
        handle = partial(capture.produce, stating_costs(self.app, attempt), request.asgi)
        ending: pb.Response | Exception
        try:
            ending = require_response(await self._work(attempt, handle))
        except Exception as error:
            ending, settling = error, run.fail(error)
        else:
            if settings.costs is not None and ending is capture.ending and capture.is_streaming_on:
                return await self._commit_after_stream(run, ending, capture, added)
            settling = run.succeed(ending)
        # The application's response is sent only if the attempt ends as that response says.
        if ending is not capture.ending:
            capture.discard()
        await _wait(settling)
        request._room.give_back()

        if ending is capture.ending:
            await capture.deliver(self._adding(added))
        elif isinstance(ending, Exception):
            raise ending
        elif ending.body_omitted:
            raise Refusal.not_replayable()
        else:
            await self._send_replay(run.answer(ending).response)

    async def _commit_after_stream(
        self, run: Run, kept: pb.Response, capture: Capture, added: Headers
    ) -> None:
        """A stream states its cost last, so its Commit waits for the stream to end in any way."""
        self.request._room.give_back()
        send = before_last_part(self._adding(added), lambda: _wait(run.succeed(kept)))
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

    async def _send_replay(self, kept: pb.Response) -> None:
        self.request._room.give_back()
        limit = self.settings.client_budget.size
        replay = negotiate(self.request._headers, from_kept(kept), limit)
        # The ledger puts the policy's replay marker last.
        await self._send_whole(replay, [name for name, _ in to_headers(kept.headers[-1:])])

    async def _send_refusal(self, refusal: Response) -> None:
        await self._send_whole(refusal, [name for name, _ in refusal.headers])

    async def _send_whole(self, response: Response, exposed: list[str]) -> None:
        """A client that is too slow to read a large answer has it cut off, and can ask again."""
        settings, request = self.settings, self.request
        status, headers, body = framed(response, request.method)
        headers = settings.cors.allowing(request._headers, headers, exposed)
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


async def _wait(settling: Future[None]) -> None:
    """A failed Commit is logged, and the client still gets what the application answered."""
    with suppress(TimeoutError, NotCommitted):
        await asyncio.wait_for(asyncio.wrap_future(settling), SETTLE_PATIENCE)
