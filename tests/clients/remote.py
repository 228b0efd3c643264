"""The suite's end of the protocol in README.md: a client in another process, as Python objects."""

import itertools
import json
import queue
import subprocess
import sys
import threading
from base64 import b64decode, b64encode
from concurrent.futures import Future, wait
from pathlib import Path

import grpc
from google.protobuf.message import Message

from processes import PATIENCE
from semel.v1 import ledger_pb2 as pb

FOLDER = Path(__file__).parent
# The target `LANGUAGE-driver` of the Makefile builds each of these.
TARGET = FOLDER.parents[1] / "target"
COMMANDS = {
    "rust": [TARGET / "debug/examples/client-driver"],
    "python": [sys.executable, FOLDER / "drivers/driver.py"],
    "node": ["node", FOLDER / "drivers/node/driver.js"],
    "go": [TARGET / "drivers/go"],
    "java": [TARGET / "drivers/java"],
}
CODES = {code.value[0]: code for code in grpc.StatusCode}


class Failed(Exception):
    """An order's error."""

    def __init__(self, kind, message, code=None, reason="", response=""):
        super().__init__(f"{kind} {reason}: {message}")
        self.kind, self.message, self.code, self.reason = kind, message, CODES.get(code), reason
        self.response = pb.Response.FromString(b64decode(response))


class Driver:
    def __init__(self, language):
        self.process = subprocess.Popen(
            COMMANDS[language], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )
        self.ids, self.orders, self.unsent = itertools.count(1), {}, queue.SimpleQueue()
        for job in (self.write, self.read):
            threading.Thread(target=job, daemon=True).start()

    def close(self):
        self.process.kill()
        self.process.wait()

    def connect(self, urls, form="async", **settings):
        urls = [urls] if isinstance(urls, str) else urls
        order = Order(self, "connect", urls=urls, form=form, **settings)
        order.result()
        return Client(self, order.id)

    def send(self, order, fields):
        assert self.process.poll() is None, "the driver has exited"
        self.orders[order.id] = order
        self.unsent.put(json.dumps({"id": order.id, **fields}, default=as_text))

    def write(self):
        while True:
            print(self.unsent.get(), file=self.process.stdin, flush=True)

    def read(self):
        try:
            for line in map(json.loads, self.process.stdout):
                if "began" in line:
                    self.orders[line["id"]].began.set_result(line["began"])
                else:
                    self.orders.pop(line["id"]).end(line)
        finally:
            for order in list(self.orders.values()):
                order.end({"error": {"kind": "driver", "message": "it exited or wrote nonsense"}})


def as_text(value):
    if isinstance(value, Message):
        return b64encode(value.SerializeToString()).decode()
    return str(value)


class Order:
    """An order that has been sent. Its reply comes in the background."""

    def __init__(self, driver, do, reply_type=None, **fields):
        self.driver, self.id, self.reply_type = driver, next(driver.ids), reply_type
        self.reply, self.began = Future(), Future()
        driver.send(self, {"do": do, **fields})

    def end(self, reply):
        self.reply.set_result(reply)
        if not self.began.done():
            self.began.set_result(None)

    def result(self, seconds=PATIENCE):
        reply = self.reply.result(seconds)
        if "error" in reply:
            raise Failed(**reply["error"])
        return self.reply_type.FromString(b64decode(reply["reply"])) if self.reply_type else reply

    def is_waiting_after(self, seconds):
        return not wait([self.reply], seconds).done

    def error(self, kind):
        """Waits for the order to fail with an error of this kind."""
        try:
            result = self.result()
        except Failed as failed:
            assert failed.kind == kind, failed
            return failed
        raise AssertionError(f"the order succeeded: {result}")


class Run(Order):
    """A `once` or a `meter`, whose work may or may not begin."""

    def work(self):
        """Waits for the work to begin."""
        began = self.began.result(PATIENCE)
        assert began is not None, f"the work did not run: {self.result()}"
        return Work(self, pb.Reservation.FromString(b64decode(began)))

    def unworked(self):
        """Waits for the run to end, which it must do without any work."""
        assert self.began.result(PATIENCE) is None, "the work ran"
        return self

    def cancel(self):
        Order(self.driver, "cancel", work=self.id).result()


class Work:
    def __init__(self, run, reservation):
        self.run, self.reservation = run, reservation

    def order(self, do, **fields):
        return Order(self.run.driver, do, work=self.run.id, **fields)

    def checkpoint(self, step, data=b""):
        return self.order("checkpoint", checkpoint=pb.Checkpoint(step=step, data=data))

    def is_lost(self):
        return self.order("is_lost").result()["lost"]

    def wait_lost(self):
        self.order("wait_lost").result()

    def give_back_claims(self):
        self.order("give_back_claims").result()

    def set_costs(self, **costs):
        self.order("set_costs", costs=costs).result()

    def finish(self, response):
        self.order("return", response=response).result()
        return self.run

    def fail(self, how):
        self.order("fail", how=how).result()
        return self.run


class Client:
    def __init__(self, driver, name):
        self.driver, self.name = driver, name

    def once(self, request, **fields):
        return Run(
            self.driver, "once", pb.ReserveResponse, client=self.name, request=request, **fields
        )

    def meter(self, request, **fields):
        return Run(
            self.driver, "meter", pb.AdmitResponse, client=self.name, request=request, **fields
        )

    def call(self, request):
        method = request.DESCRIPTOR.name.removesuffix("Request")
        reply_type = getattr(pb, f"{method}Response")
        return Order(
            self.driver, "call", reply_type, client=self.name, method=method, request=request
        )

    def close(self):
        return Order(self.driver, "close", client=self.name)

    def complete(self, request, response):
        """The answer to a request whose work must run, and returns this response."""
        return self.once(request).work().finish(response).result()

    def ask(self, request):
        """The answer to a request whose work must not run."""
        return self.once(request).unworked().result()
