"""The tasks that test_celery.py sends. Each appends its process and attempt to the file `runs`."""

import os
import time
from pathlib import Path

from celery import Celery

import semel
from semel.celery import OnceTask

app = Celery(broker=os.environ["BROKER"], backend=os.environ["BROKER"])
# Redis delivers a dead worker's message again after this many seconds.
app.conf.broker_transport_options = {"visibility_timeout": int(os.environ["VISIBILITY"])}
# A dead letter must not follow its task's route back to the workers.
app.conf.task_routes = {"*": {"queue": "celery", "exchange": "celery", "routing_key": "celery"}}


class Payment(OnceTask):
    ledger = semel.Client(os.environ["LEDGER"])
    default_retry_delay = 0.1

    def reserve(self, runs, does):
        request = super().reserve(runs, does)
        request.hold.FromSeconds(1)
        return request


def pay(self, runs, does):
    with open(runs, "a") as file:
        print(os.getpid(), self.request.semel.reservation.attempt, file=file)
    is_first = len(Path(runs).read_text().splitlines()) == 1
    if does == "fails" or (does == "fails once" and is_first):
        raise RuntimeError("the bank has not answered")
    if does == "no effect" and is_first:
        raise semel.NoEffect
    if does == "retries" and is_first:
        raise self.retry(countdown=0)
    if does == "retries and returns" and is_first:
        self.retry(countdown=0, throw=False)
        return None
    if does == "cannot send its retry" and is_first:
        raise self.retry(countdown=0, serializer="unknown")
    if does == "retries once at most":
        raise self.retry(countdown=0, max_retries=1)
    if does == "hangs" and is_first:
        time.sleep(60)
    return {"paid": does}


app.task(pay, name="careful", base=Payment, bind=True)
app.task(pay, name="resuming", base=Payment, bind=True, resume=True)
app.task(pay, name="impatient", base=Payment, bind=True, resume=True, max_retries=2)
app.task(pay, name="retrying", base=Payment, bind=True, autoretry_for=[Exception])
