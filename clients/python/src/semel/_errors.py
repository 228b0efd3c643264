"""What can go wrong, in the work and around it."""

from grpc import StatusCode

from .v1.ledger_pb2 import Response

CODES = {code.value[0]: code for code in StatusCode}


class NoEffect(Exception):
    """Raised by work that surely changed nothing. Any other exception abandons the attempt.

    On a first attempt without a checkpoint, it frees the key. It speaks only for the innermost
    work that it leaves: work around that one may have had an effect.
    """

    _is_spent = False


class Abandoned(Exception):
    """An attempt ended without a final answer. The text says why, and is kept in the record."""


class LedgerError(Exception):
    """The ledger refused a call, or could not be reached.

    `reason` is the ledger's, such as "RESERVATION_LOST", or None where it did not answer itself.
    """

    def __init__(self, code: StatusCode, reason: str | None, message: str) -> None:
        super().__init__(code, reason, message)
        self.code = code
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return f"{self.reason or self.code.name}: {self.message}"


class NotReserved(LedgerError):
    """The key could not be reserved, so the work did not run."""


class NotCommitted(LedgerError):
    """The work ran and returned `response`, which is not known to be saved.

    Another attempt has taken the key over, or the ledger stayed unavailable.
    """

    response: Response


def is_passing(error: LedgerError) -> bool:
    """Whether the same call may succeed later. A broken connection can have any of these codes."""
    if error.code == StatusCode.RESOURCE_EXHAUSTED:
        # Without the ledger's reason, this is HTTP/2's ENHANCE_YOUR_CALM.
        return error.reason is None
    return error.code in {
        StatusCode.UNAVAILABLE,
        StatusCode.UNKNOWN,
        StatusCode.CANCELLED,
        StatusCode.INTERNAL,
        StatusCode.DEADLINE_EXCEEDED,
    }


def is_passing_or_locked_out(error: LedgerError) -> bool:
    """Also a refused credential, as during a botched rotation."""
    locked_out = {StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED}
    return is_passing(error) or error.code in locked_out


def is_not_final(error: LedgerError) -> bool:
    """Whether a Commit or Release is sent again: it is, unless it can never succeed."""
    is_malformed = error.code in {StatusCode.INVALID_ARGUMENT, StatusCode.OUT_OF_RANGE}
    final_reasons = {"RESERVATION_LOST", "ALREADY_COMMITTED", "UNREADABLE_RECORD"}
    return not is_malformed and error.reason not in final_reasons
