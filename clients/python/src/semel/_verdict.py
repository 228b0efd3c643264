"""What a queue's consumer should tell its broker about one delivery."""

from dataclasses import dataclass
from enum import Enum

from ._errors import NotCommitted, NotReserved
from ._run import Answer, Run
from .v1 import ledger_pb2 as pb

RETRY_DELAY = 5.0


class Action(Enum):
    ACKNOWLEDGE = "acknowledge"
    RETRY = "retry"
    DEAD_LETTER = "dead-letter"


@dataclass(frozen=True)
class Verdict:
    """What `consume` came to."""

    action: Action
    reason: str
    """A word for logs and for the dead letter, such as "duplicate" or a refusal's code."""
    delay: float = 0
    """The seconds to wait before a retry."""
    response: pb.Response | None = None
    """The work's response or its replay, where there is one."""
    error: Exception | None = None
    """The work's or the ledger's error, where there is one."""


@dataclass
class Delivery:
    run: Run
    retry_delay: float

    def answered(self, answer: Answer) -> Verdict:
        if answer.outcome == pb.OUTCOME_NOT_REPLAYABLE:
            return Verdict(Action.ACKNOWLEDGE, "duplicate")
        if not (refusal := answer.refusal):
            reason = "duplicate" if answer.outcome == pb.OUTCOME_REPLAYED else "done"
            return Verdict(Action.ACKNOWLEDGE, reason, response=answer.response)
        if not refusal.HasField("retry_after"):
            return Verdict(Action.DEAD_LETTER, refusal.code)
        delay = refusal.retry_after.ToTimedelta().total_seconds()
        return Verdict(Action.RETRY, refusal.code, delay)

    def failed(self, error: Exception) -> Verdict:
        """An error's type does not say whose it is, since the work may call the ledger too."""
        if isinstance(error, NotReserved) and self.run.reserved.exception():
            if error.reason == "BAD_REQUEST":
                return Verdict(Action.DEAD_LETTER, "bad_request", error=error)
            return Verdict(Action.RETRY, "ledger_unavailable", self.retry_delay, error=error)
        ending = self.run.ending
        if isinstance(error, NotCommitted) and isinstance(ending, pb.Response):
            return Verdict(Action.ACKNOWLEDGE, "not_committed", 0, error.response, error)
        had_no_effect = isinstance(ending, pb.ReleaseRequest) and ending.no_effect
        reason = "no_effect" if had_no_effect else "failed"
        return Verdict(Action.RETRY, reason, self.retry_delay, error=error)
