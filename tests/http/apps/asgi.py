"""The scenarios' application in FastAPI, under uvicorn. ../README.md has its contract."""

import asyncio
import hashlib
import json
import sys
from functools import cache
from pathlib import Path

import uvicorn
from fastapi import BackgroundTasks, FastAPI, Request, Response
from fastapi.responses import StreamingResponse

from semel import AsyncClient
from semel.asgi import SemelMiddleware

FOLDER = Path(sys.argv[1])
CONFIG = json.loads((FOLDER / "app.json").read_text())


def fail():
    raise RuntimeError("the script says to fail")


async def wait_for_go(script):
    while not script.with_suffix(".go").exists():  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def follow_script(request: Request, later: BackgroundTasks):
    script = FOLDER / request.headers["X-Script"]
    does = json.loads(script.with_suffix(".json").read_text())
    body = script.with_suffix(".body").read_bytes()
    attempt = getattr(request.state, "semel", None)
    run = {"sha256": hashlib.sha256(await request.body()).hexdigest()}
    run["attempt"] = attempt.reservation.attempt if attempt else 0
    with script.with_suffix(".runs").open("a") as runs:
        runs.write(json.dumps(run) + "\n")
    if does["waits"]:
        await wait_for_go(script)

    async def state_costs():
        for name, amount in does["costs"].items():
            attempt.set_cost(name, amount)

    async def chunks():
        size = -(-len(body) // does["chunks"])
        for start in range(0, len(body), size):
            yield body[start : start + size]
            if does["fails"] == "midway":
                fail()
            if does["pauses"]:
                await wait_for_go(script)
        await state_costs()

    # After a hang-up Starlette leaves the generator suspended, so a `finally` there runs too late.
    if does["pauses"]:
        later.add_task(state_costs)
    if does["fails"] == "before":
        fail()
    if does["fails"] == "after":
        later.add_task(fail)
    if does["chunks"] > 1 or does["fails"] == "midway":
        response = StreamingResponse(chunks(), does["status"])
    else:
        response = Response(body, does["status"])
    for name, value in does["headers"]:
        response.headers.append(name, value)
    return response


@cache
def client(url):
    return AsyncClient(url, resend_for=1)


@cache
def protected(host):
    options = {name.replace("-", "_"): value for name, value in CONFIG["hosts"][host].items()}
    options["client"] = client(options.pop("ledger"))
    options["attributes"] = options.pop("attribute", {})
    options["costs"] = options.pop("cost", None)
    if "client_timeout" in options:
        options["client_timeout"] = float(options["client_timeout"].removesuffix("s"))

    app = FastAPI()
    app.add_api_route("/{path:path}", follow_script, methods=["GET", "HEAD", "POST", "OPTIONS"])

    # Such a middleware ends a stream that has failed as if it were whole.
    @app.middleware("http")
    async def inner(request, call_next):
        return await call_next(request)

    app.add_middleware(SemelMiddleware, **options)
    return app


async def by_host(scope, receive, send):
    host = dict(scope["headers"])[b"host"].decode()
    app = protected(host) if host in CONFIG["hosts"] else Response("ready")
    await app(scope, receive, send)


uvicorn.run(by_host, port=CONFIG["port"], lifespan="off", proxy_headers=False, access_log=False)
