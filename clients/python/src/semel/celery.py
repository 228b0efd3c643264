"""Celery tasks that run once, however often their messages are delivered."""

from typing import Any, NoReturn

from celery import Task
from celery.exceptions import Reject, Retry, TaskPredicate
from kombu.utils import json

from ._attempt import Attempt
from ._client import Client
from ._errors import NoEffect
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
    # `autoretry_for` would hide this exception, and its attempt would then be abandoned.
    dont_autoretry_for: tuple[type[Exception], ...] = (NoEffect,)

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

    def retry(self, *args: Any, **kwargs: Any) -> Any:
        """Celery's own. It also notes what came of the call, which the task may catch or ignore."""
        request = self.request
        try:
            request.semel_retry = super().retry(*args, **kwargs)
        except Retry as retry:
            request.semel_retry = retry
            raise
        except Reject as error:
            # Celery would drop a message whose retry it could not send.
            request.semel_retry = Reject(error.reason, requeue=True)
            raise request.semel_retry from None
        except Exception:
            request.semel_has_given_up = True
            raise
        return request.semel_retry

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.request.called_directly:
            return super().__call__(*args, **kwargs)
        results = []

        def work(attempt: Attempt) -> pb.Response:
            self.request.semel = attempt
            results.append(self.run(*args, **kwargs))
            # After a Commit, the retry would be acknowledged as a duplicate and never run.
            if retry := self.request.get("semel_retry"):
                raise retry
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
        if verdict.action is Action.RETRY and self._has_retries():
            self._retry(verdict)
        self._dead_letter(verdict)

    def _has_retries(self) -> bool:
        """The task may have given `retry` a lower limit than its `max_retries`."""
        if self.request.get("semel_has_given_up"):
            return False
        return self.max_retries is None or self.request.retries < self.max_retries

    def _retry(self, verdict: Verdict) -> NoReturn:
        if verdict.reason == "failed":
            log.warning("task %s has failed", self.request.id, exc_info=verdict.error)
        raise self.retry(exc=verdict.error, countdown=min(verdict.delay, MAX_COUNTDOWN))

    def _dead_letter(self, verdict: Verdict) -> NoReturn:
        """Sends a copy, because most brokers drop a message that is merely rejected."""
        if not self.request.is_eager:
            queue = self.dead_letter_queue
            # The task's own exchange and routing key would take the copy back to the workers.
            letter = self.signature_from_request(queue=queue, exchange="", routing_key=queue)
            headers = {**(self.request.headers or {}), REASON_HEADER: verdict.reason}
            try:
                letter.apply_async(headers=headers, expires=None, retries=0)
            except Exception as error:
                raise Reject(error, requeue=True) from None
        raise DeadLetter(verdict.reason) from verdict.error


def _to_keep(result: object) -> pb.Response:
    """The work is done even if its result cannot be kept."""
    try:
        return pb.Response(body=json.dumps(result).encode())
    except Exception:
        return pb.Response(body_omitted=True)


def _from_kept(kept: pb.Response | None) -> object:
    """An operator who resolves a record may give a body that is not JSON."""
    try:
        return json.loads(kept.body) if kept else None
    except ValueError:
        return None
