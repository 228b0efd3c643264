"""The Python client's driver. ../README.md has the protocol."""

import asyncio
import inspect
import json
import sys
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

import semel
from semel.v1 import ledger_pb2 as pb

METHODS = {
    "Admit": "admit",
    "Settle": "settle",
    "GetUsage": "get_usage",
    "UpdateClaims": "update_claims",
    "Get": "get",
    "Batch": "batch",
}
FAILURES = {"error": KeyError, "timeout": TimeoutError, "no_effect": semel.NoEffect}

clients, tasks, inboxes = {}, {}, {}


async def main():
    loop = asyncio.get_running_loop()

    def read():
        for line in sys.stdin:
            loop.call_soon_threadsafe(dispatch, json.loads(line))

    await asyncio.to_thread(read)


def dispatch(order):
    if order["do"] == "cancel":
        tasks[order["work"]].cancel()
        write(order)
    elif "work" in order:
        inboxes[order["work"]].put_nowait(order)
    else:
        tasks[order["id"]] = asyncio.create_task(answer(order, obey(order)))


async def answer(order, reply):
    try:
        write(order, **await reply or {})
    except (Exception, asyncio.CancelledError) as error:
        write(order, error=describe(error))
    tasks.pop(order["id"], None)


async def obey(order):
    if order["do"] == "connect":
        clients[order["id"]] = connect(order)
        return None
    client = clients[order["client"]]
    match order["do"]:
        case "close":
            return await call(client.close)
        case "call":
            request = decode(getattr(pb, f"{order['method']}Request"), order["request"])
            reply = await call(getattr(client, METHODS[order["method"]]), request)
        case "once":
            found = await run(client.once, decode(pb.ReserveRequest, order["request"]), order)
            reply = pb.ReserveResponse(
                outcome=found.outcome,
                response=found.response,
                refusal=found.refusal,
                usage=found.usage,
            )
        case "meter":
            found = await run(client.meter, decode(pb.AdmitRequest, order["request"]), order)
            reply = pb.AdmitResponse(admitted=found.outcome == pb.OUTCOME_EXEMPT)
    return {"reply": encode(reply)}


def connect(order):
    pems = [Path(order[n]).read_bytes() if n in order else None for n in ("ca", "key", "cert")]
    times = [name for name in ("resend_for", "commit_for") if f"{name}_ms" in order]
    return (semel.Client if order["form"] == "blocking" else semel.AsyncClient)(
        order["urls"],
        token=order.get("token"),
        tls=grpc.ssl_channel_credentials(*pems) if any(pems) else None,
        **{name: order[f"{name}_ms"] / 1000 for name in times},
    )


async def call(method, *arguments):
    """Calls a method of either form."""
    if inspect.iscoroutinefunction(method):
        return await method(*arguments)
    return await asyncio.to_thread(method, *arguments)


async def run(method, request, order):
    context.attach(TraceContextTextMapPropagator().extract(order))
    inbox, loop = asyncio.Queue(), asyncio.get_running_loop()
    inboxes[order["id"]] = inbox

    async def work(attempt):
        write(order, began=encode(attempt.reservation))
        while (step := await inbox.get())["do"] not in ("return", "fail"):
            await answer(step, take_step(attempt, step))
        write(step)
        if step["do"] == "fail":
            raise FAILURES[step["how"]]("a secret")
        return decode(pb.Response, step["response"])

    def blocking_work(attempt):
        return asyncio.run_coroutine_threadsafe(work(attempt), loop).result()

    try:
        is_async = inspect.iscoroutinefunction(method)
        return await call(method, request, work if is_async else blocking_work)
    finally:
        del inboxes[order["id"]]


async def take_step(attempt, order):
    match order["do"]:
        case "checkpoint":
            checkpoint = decode(pb.Checkpoint, order["checkpoint"])
            await call(attempt.checkpoint, checkpoint.step, checkpoint.data)
        case "is_lost":
            return {"lost": attempt.is_lost}
        case "wait_lost":
            await call(attempt.wait_lost)
        case "give_back_claims":
            attempt.give_back_claims()
        case "set_costs":
            for name, amount in order["costs"].items():
                attempt.set_cost(name, amount)
    return None


def describe(error):
    if not isinstance(error, semel.LedgerError):
        is_from_work = error.args == ("a secret",)
        return {"kind": "work" if is_from_work else "other", "message": repr(error)}
    cause = {"code": error.code.value[0], "reason": error.reason or "", "message": str(error)}
    if isinstance(error, semel.NotCommitted):
        return {"kind": "not_committed", "response": encode(error.response), **cause}
    return {"kind": "ledger", **cause}


def write(order, **fields):
    print(json.dumps({"id": order["id"], **fields}), flush=True)


def encode(message):
    return b64encode(message.SerializeToString()).decode()


def decode(message_type, text):
    return message_type.FromString(b64decode(text))


if __name__ == "__main__":
    with asyncio.Runner() as runner:
        # Under the blocking form, each call takes a thread for as long as it lasts.
        runner.get_loop().set_default_executor(ThreadPoolExecutor(256))
        runner.run(main())
