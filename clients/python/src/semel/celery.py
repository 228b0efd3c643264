"""Celery tasks that run once, however often their messages are delivered."""

from typing import Any, NoReturn

from celery import Task
from celery.exceptions import Reject, TaskPredicate
from kombu.utils import json

from ._attempt import Attempt
from ._client import Client
from ._ledger import log
from ._verdict import RETRY_DELAY, Action, Verdict
from .v1 import ledger_pb2 as pb

__all__ = ["DeadLetter", "OnceTask"]

# The header of a dead letter that says why it is one.
REASON_HEADER = "semel_reason"

# A worker holds a delayed message unacknowledged, and brokers take such a message back after half
# an hour or so. A task that must wait longer, as for a monthly limit, just asks the ledger again.
MAX_COUNTDOWN = 600


class DeadLetter(Exception):
    """The result of a task that was moved to the dead-letter queue. The text is the reason."""


class OnceTask(Task):  # type: ignore[misc]
    """A base for tasks. Give its attributes to `@app.task`, or set them in a subclass.

    The task finds its `Attempt` in `self.request.semel`. Called as a plain function, a task is no
    delivery, and runs unprotected.
    """

    ledger: Client
    namespace = "default"
    resume: bool | None = None
    """Whether to run the task again after a crash or a failure. The default is the policy's."""
    dead_letter_queue = "dead-letters"
    default_retry_delay = RETRY_DELAY
    # Waiting for a key or a limit counts as a retry, so Celery's usual three would be too few.
    max_retries: int | None = None

    # A message must stay with the broker until its verdict is known.
    acks_late = True
    reject_on_worker_lost = True
    acks_on_timeout = False

    @classmethod
    def on_bound(cls, app: object) -> None:
        """A task without a client would otherwise turn each of its messages into a dead letter."""
        if not isinstance(getattr(cls, "ledger", None), Client):
            raise TypeError(f"the task {cls.name} needs a semel.Client as its `ledger`")

    def reserve(self, *args: Any, **kwargs: Any) -> pb.ReserveRequest:
        """The Reserve for these arguments. Extend it to choose a key, a scope or attributes."""
        key = pb.Key(namespace=self.namespace, scope=self.name, value=self.request.id)
        body = json.dumps([args, kwargs]).encode()
        payload = pb.Payload(content_type="application/json", body=body)
        request = pb.ReserveRequest(key=key, payload=payload)
        if self.resume is not None:
            request.resume = self.resume
        return request

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.request.called_directly:
            return super().__call__(*args, **kwargs)
        results = []

        def work(attempt: Attempt) -> pb.Response:
            self.request.semel = attempt
            results.append(self.run(*args, **kwargs))
            return _to_keep(results[0])

        try:
            request = self.reserve(*args, **kwargs)
            verdict = self.ledger.consume(request, work, retry_delay=self.default_retry_delay)
        except Exception as error:
            verdict = Verdict(Action.DEAD_LETTER, "bad_request", error=error)

        # The task has called `retry`, or has told Celery in another way what to do.
        if isinstance(verdict.error, TaskPredicate):
            raise verdict.error
        if verdict.action is Action.ACKNOWLEDGE:
            return results[0] if results else _from_kept(verdict.response)
        has_retries = self.max_retries is None or self.request.retries < self.max_retries
        if verdict.action is Action.RETRY and has_retries:
            self._retry(verdict)
        self._dead_letter(verdict)

    def _retry(self, verdict: Verdict) -> NoReturn:
        if verdict.reason == "failed":
            log.warning("task %s has failed", self.request.id, exc_info=verdict.error)
        try:
            raise self.retry(exc=verdict.error, countdown=min(verdict.delay, MAX_COUNTDOWN))
        except Reject as error:
            # Celery drops a message whose retry it could not send.
            raise Reject(error.reason, requeue=True) from None

    def _dead_letter(self, verdict: Verdict) -> NoReturn:
        """Sends a copy, because most brokers drop a message that is merely rejected."""
        if not self.request.is_eager:
            letter = self.signature_from_request(queue=self.dead_letter_queue)
            headers = {**(self.request.headers or {}), REASON_HEADER: verdict.reason}
            try:
                letter.apply_async(headers=headers, expires=None)
            except Exception as error:
                raise Reject(error, requeue=True) from None
        raise DeadLetter(verdict.reason) from verdict.error


def _to_keep(result: object) -> pb.Response:
    """The work is done even if its result cannot be kept."""
    try:
        return pb.Response(body=json.dumps(result).encode())
    except (TypeError, ValueError):
        return pb.Response(body_omitted=True)


def _from_kept(kept: pb.Response | None) -> object:
    """An operator who resolves a record may give a body that is not JSON."""
    try:
        return json.loads(kept.body) if kept else None
    except ValueError:
        return None
