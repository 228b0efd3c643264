"""The scenarios' server on grpc's threads or on grpc.aio. ../README.md has its contract.

Usage: python.py threads|aio FOLDER
"""

import asyncio
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import grpc
from google.rpc import status_pb2

import semel
from semel.grpc import AsyncSemelInterceptor, SemelInterceptor

sys.path.append(str(Path(__file__).parents[1] / "proto"))
messages, services = grpc.protos_and_services("payments.proto")

KIND, FOLDER = sys.argv[1], Path(sys.argv[2])
CODES = {code.value[0]: code for code in grpc.StatusCode}


class Script:
    def __init__(self, context):
        self.path = FOLDER / dict(context.invocation_metadata())["x-script"]
        self.does = SimpleNamespace(**json.loads(self.path.with_suffix(".json").read_text()))
        self.context = context
        self.attempt = getattr(context, "semel", None)
        with self.path.with_suffix(".runs").open("a") as runs:
            runs.write(f"{self.attempt.reservation.attempt if self.attempt else 0}\n")

    def is_waiting(self):
        return self.does.waits and not self.path.with_suffix(".go").exists()

    def act(self):
        """Returns the status to abort with, if any."""
        does, trailers = self.does, [("x-handler", "ran")]
        for name, amount in does.costs.items():
            self.attempt.set_cost(name, amount)
        if does.detail:
            status = status_pb2.Status(code=does.code, message=does.text)
            status.details.add().Pack(messages.Reply(text=does.detail))
            trailers.append(("grpc-status-details-bin", status.SerializeToString()))
        self.context.set_trailing_metadata(tuple(trailers))
        if does.fails:
            raise semel.NoEffect if does.fails == "no effect" else RuntimeError("as scripted")
        return (CODES[does.code], does.text) if does.code else None


class Threaded:
    def Pay(self, _, context):
        script = Script(context)
        while script.is_waiting():
            if not context.is_active():
                context.abort(grpc.StatusCode.CANCELLED, "")
            time.sleep(0.02)
        if status := script.act():
            context.abort(*status)
        return messages.Reply(text=script.does.text)

    def Look(self, _, context):
        """It fails in gRPC's other way, by setting a code."""
        script = Script(context)
        if status := script.act():
            context.set_code(status[0])
            context.set_details(status[1])
        return messages.Reply(text=script.does.text)

    def Watch(self, request, context):
        yield self.Pay(request, context)


class Async(Threaded):
    """Look stays blocking, which grpc.aio allows."""

    async def Pay(self, _, context):
        script = Script(context)
        while script.is_waiting():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        if status := script.act():
            await context.abort(*status)
        return messages.Reply(text=script.does.text)

    async def Watch(self, request, context):
        yield await self.Pay(request, context)


@cache
def client(url):
    return (semel.AsyncClient if KIND == "aio" else semel.Client)(url, resend_for=1)


def make_server(port, options):
    options["client"] = client(options.pop("ledger"))
    for name in {"free_codes", "abandon_codes"} & set(options):
        options[name] = [CODES[number] for number in options[name]]
    if "only" in options:
        options["only"] = options["only"].__contains__
    if KIND == "aio":
        server = grpc.aio.server(interceptors=[AsyncSemelInterceptor(**options)])
    else:
        server = grpc.server(ThreadPoolExecutor(8), interceptors=[SemelInterceptor(**options)])
    services.add_PaymentsServicer_to_server(Async() if KIND == "aio" else Threaded(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    return server


async def main(entries):
    servers = [make_server(**entry) for entry in entries]
    for server in servers:
        if starting := server.start():
            await starting
    await asyncio.Event().wait()


asyncio.run(main(json.loads((FOLDER / "servers.json").read_text())))
