"""What each outcome of a Reserve means for a request: an answer that is ready to send, or work."""

from dataclasses import dataclass

from .._errors import NotReserved, is_passing
from .._hold import Hold
from .._ledger import log
from .._run import Run
from ..v1 import ledger_pb2 as pb
from .codings import negotiate
from .describe import UNACCEPTABLE_KEY
from .headers import Headers
from .options import Rules
from .refusal import Refusal
from .request import AnyRequest
from .responses import Response, framed, from_kept, to_headers


@dataclass
class Work:
    hold: Hold | None
    """None for a request that passes while the ledger is down."""
    added: Headers
    """The headers to add to the application's response."""


@dataclass
class Outcomes:
    rules: Rules
    request: AnyRequest
    max_decoded_bytes: int

    def follow(self, run: Run, key: str) -> Work | Response:
        """Waits for the Reserve's answer, unless that has come. Raises our own refusals."""
        rules, request = self.rules, self.request
        exposing = rules.cors.exposing(request._headers)
        try:
            reply = run.reserved.result()
        except NotReserved as error:
            # Such as a path that is too long, or an attribute that the request lacks.
            if error.reason == "BAD_REQUEST":
                raise Refusal(400, "bad_request", error.message) from None
            log.warning("a Reserve failed: %s", error)
            if key or not is_passing(error) or request.method not in rules.pass_when_down:
                raise Refusal.ledger_unavailable() from None
            return Work(None, exposing)

        if not (hold := run.begin()):
            if key == UNACCEPTABLE_KEY and not reply.refusal.rule:
                raise Refusal.body_too_large(rules.max_body_bytes)
            if reply.outcome == pb.OUTCOME_REPLAYED:
                return self.replay(reply.response)
            return self._refusing(from_kept(reply.response))
        if run.gives_up_lost_hold():
            raise Refusal.ledger_unavailable()
        return Work(hold, to_headers(reply.headers) + exposing)

    def replay(self, kept: pb.Response) -> Response:
        if kept.body_omitted:
            raise Refusal.not_replayable()
        replay = negotiate(self.request._headers, from_kept(kept), self.max_decoded_bytes)
        # The ledger puts the policy's replay marker last.
        return self._ready(replay, [name for name, _ in to_headers(kept.headers[-1:])])

    def refusal(self, refusal: Refusal) -> Response:
        return self._refusing(self.rules.wording.render(refusal))

    def _refusing(self, response: Response) -> Response:
        return self._ready(response, [name for name, _ in response.headers])

    def _ready(self, response: Response, exposed: list[str]) -> Response:
        status, headers, body = framed(response, self.request.method)
        headers = self.rules.cors.allowing(self.request._headers, headers, exposed)
        return Response(status, headers, body)
