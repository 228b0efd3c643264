"""Celery's forked workers on a real Redis, with processes killed in mid-task."""

import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress

import pytest
import redis
from celery import Celery

from processes import eventually, free_addresses, killing
from semel.celery import DeadLetter, OnceTask


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    [address] = free_addresses(1)
    flags = ["--bind", "127.0.0.1", "--port", address.rpartition(":")[2], "--save", ""]
    url, folder = f"redis://{address}", tmp_path_factory.mktemp("redis")

    def is_ready():
        with suppress(redis.ConnectionError), redis.from_url(url) as connection:
            return connection.ping()

    with killing(["redis-server", *flags], cwd=folder, stdout=subprocess.DEVNULL):
        eventually(is_ready)
        yield url


@contextmanager
def working(broker, ledger, visibility=3600):
    """A worker with its pool, in a process group of their own."""
    flags = ["--concurrency=2", "--without-mingle", "--without-gossip", "--without-heartbeat"]
    command = [sys.executable, "-m", "celery", "--app=celery_app", "--quiet", "worker", *flags]
    environment = {**os.environ, "BROKER": broker, "LEDGER": ledger.url}
    environment["VISIBILITY"] = str(visibility)
    with subprocess.Popen(command, env=environment, start_new_session=True) as worker:
        try:
            yield
        finally:
            os.killpg(worker.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def worker(broker, ledger):
    with working(broker, ledger):
        yield


class Message:
    def __init__(self, broker, folder):
        self.broker, self.file, self.id = broker, folder / "runs", uuid.uuid4().hex
        self.app = Celery(broker=broker, backend=broker, set_as_current=False)
        self.file.touch()

    def send(self, task, does):
        self.app.send_task(task, [str(self.file), does], task_id=self.id)

    def result(self):
        """Takes the result, so that the next one is waited for."""
        eventually(lambda: self.app.AsyncResult(self.id).ready())
        result = self.app.AsyncResult(self.id)
        value = result.result
        result.forget()
        return value

    def attempts(self):
        return [int(attempt) for attempt in self.file.read_text().split()[1::2]]

    def process(self):
        return int(eventually(self.file.read_text).split()[0])

    def dead_letters(self):
        """The reason of each."""
        with redis.from_url(self.broker) as connection:
            letters = [json.loads(it)["headers"] for it in connection.lrange("dead-letters", 0, -1)]
        assert not any(letter["retries"] for letter in letters)
        return [letter["semel_reason"] for letter in letters if letter["id"] == self.id]


@pytest.fixture
def message(broker, tmp_path, worker):
    return Message(broker, tmp_path)


def test_a_duplicate_gets_the_first_result_and_a_conflict_is_a_dead_letter(message):
    for _ in range(2):
        message.send("careful", "pays")
        assert message.result() == {"paid": "pays"}
    message.send("careful", "pays more")
    assert isinstance(message.result(), DeadLetter)
    assert (message.attempts(), message.dead_letters()) == ([1], ["idempotency_conflict"])


@pytest.mark.parametrize(
    ("task", "does", "attempts"),
    [
        ("careful", "no effect", [1, 1]),
        ("resuming", "fails once", [1, 2]),
        ("resuming", "retries", [1, 2]),
        ("resuming", "retries and returns", [1, 2]),
        ("resuming", "cannot send its retry", [1, 2]),
        ("retrying", "no effect", [1, 1]),
    ],
)
def test_a_failure_is_retried_where_that_is_safe(message, task, does, attempts):
    message.send(task, does)
    assert message.result() == {"paid": does}
    assert (message.attempts(), message.dead_letters()) == (attempts, [])


@pytest.mark.parametrize(
    ("task", "does", "attempts", "reason"),
    [
        ("careful", "fails", [1], "idempotency_unresolved"),
        ("impatient", "fails", [1, 2, 3], "failed"),
        ("resuming", "retries once at most", [1, 2], "failed"),
    ],
)
def test_a_failure_that_cannot_be_retried_is_a_dead_letter(message, task, does, attempts, reason):
    message.send(task, does)
    assert str(message.result()) == reason
    assert (message.attempts(), message.dead_letters()) == (attempts, [reason])


def test_a_task_whose_process_is_killed_is_not_run_again(message):
    message.send("careful", "hangs")
    os.kill(message.process(), signal.SIGKILL)
    assert set(eventually(message.dead_letters)) == {"idempotency_unresolved"}
    assert message.attempts() == [1]


def test_a_task_whose_whole_worker_is_killed_is_resumed_by_another(broker, ledger, tmp_path):
    own_queues = f"{broker}/1"
    message = Message(own_queues, tmp_path)
    with working(own_queues, ledger):
        message.send("resuming", "hangs")
        message.process()
    with working(own_queues, ledger, visibility=0):
        assert message.result() == {"paid": "hangs"}
    assert (message.attempts(), message.dead_letters()) == ([1, 2], [])


def test_a_task_without_a_client_is_refused():
    app = Celery(set_as_current=False)

    @app.task(base=OnceTask, shared=False)
    def forgetful():
        pass

    with pytest.raises(TypeError, match="forgetful needs a"):
        app.finalize()
