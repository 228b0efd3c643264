"""A FastAPI application behind the middleware, served by uvicorn."""

import json
import socket
import threading
from contextlib import contextmanager

import uvicorn
from fastapi import BackgroundTasks, FastAPI, Request, Response

import semel
from processes import PATIENCE, eventually
from semel.asgi import SemelMiddleware


async def read_amount(request):
    if request.path != "/transfers":
        return {}
    return {"amount": json.loads(await request.body()).get("amount")}


def make_api(client, **options):
    """`state.runs` has each body that reached a route. `state.go` lets a background task end."""
    app = FastAPI()
    options.setdefault("scope", lambda request: request.header("X-Api-Key"))
    options.setdefault("attributes", read_amount)
    app.add_middleware(
        SemelMiddleware,
        client=client,
        only=lambda request: request.path != "/health",
        **options,
    )
    app.state.runs = runs = []
    app.state.go = go = threading.Event()

    @app.get("/health")
    def health():
        return "ok"

    @app.api_route("/payouts", methods=["GET", "POST"])
    @app.post("/transfers")
    async def pay(request: Request, status: int = 201):
        runs.append(await request.body())
        response = Response(b"run %d" % len(runs), status)
        response.set_cookie("session", "1")
        return response

    @app.post("/later")
    def later(tasks: BackgroundTasks):
        tasks.add_task(go.wait, PATIENCE)
        return "queued"

    @app.post("/steps")
    async def steps(request: Request):
        await request.state.semel.checkpoint(1, b"debited")
        return request.state.semel.reservation.record_id

    @app.post("/fail")
    def fail(no_effect: bool):
        runs.append(b"")
        raise semel.NoEffect if no_effect else RuntimeError

    return app


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", lifespan="on"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            getattr(app.state, "go", threading.Event()).set()
            server.should_exit = True
            thread.join()
