"""The scenarios' application in Django or Flask, under gunicorn. ../README.md has its contract.

Usage: wsgi.py django|flask [--preload] FOLDER
"""

import hashlib
import json
import sys
import time
from functools import cache
from pathlib import Path

import gunicorn.app.base
import gunicorn.http.message

from semel import Client
from semel.wsgi import SemelMiddleware

FRAMEWORK, *FLAGS, FOLDER = sys.argv[1:]
CONFIG = json.loads(Path(FOLDER, "app.json").read_text())


def fail():
    raise RuntimeError("the script says to fail")


class Script:
    def __init__(self, environ, request_body):
        self.path = Path(FOLDER, environ["HTTP_X_SCRIPT"])
        self.does = does = json.loads(self.path.with_suffix(".json").read_text())
        self.attempt = environ.get("semel.attempt")
        run = {"sha256": hashlib.sha256(request_body).hexdigest()}
        run["attempt"] = self.attempt.reservation.attempt if self.attempt else 0
        with self.path.with_suffix(".runs").open("a") as runs:
            runs.write(json.dumps(run) + "\n")
        if does["waits"]:
            self.wait_for_go()
        if does["fails"] == "before":
            fail()
        self.streams = does["chunks"] > 1 or does["fails"] == "midway"
        body = self.path.with_suffix(".body").read_bytes()
        self.body = self.chunks(body) if self.streams else body

    def wait_for_go(self):
        while not self.path.with_suffix(".go").exists():
            time.sleep(0.02)

    def chunks(self, body):
        size = -(-len(body) // self.does["chunks"])
        try:
            for start in range(0, len(body), size):
                yield body[start : start + size]
                if self.does["fails"] == "midway":
                    fail()
                if self.does["pauses"]:
                    self.wait_for_go()
        finally:
            for name, amount in self.does["costs"].items():
                self.attempt.set_cost(name, amount)


def in_flask():
    import flask

    def follow_script(path=""):
        script = Script(flask.request.environ, flask.request.get_data())
        response = flask.Response(script.body, script.does["status"], script.does["headers"])
        if script.does["fails"] == "after":
            response.call_on_close(fail)
        return response

    app = flask.Flask(__name__)
    app.url_map.merge_slashes = False
    app.route("/<path:path>", methods=["GET", "HEAD", "POST", "OPTIONS"])(follow_script)
    return app


def in_django():
    from django import conf, http, urls
    from django.core.wsgi import get_wsgi_application

    def follow_script(request):
        script = Script(request.META, request.body)
        kind = http.StreamingHttpResponse if script.streams else http.HttpResponse
        response = kind(script.body, status=script.does["status"])
        # Django keeps one line for each header.
        for name in dict(script.does["headers"]):
            response[name] = ", ".join(value for n, value in script.does["headers"] if n == name)
        if script.does["fails"] == "after":
            response.close = fail
        return response

    routes = (urls.re_path("", follow_script),)
    conf.settings.configure(ROOT_URLCONF=routes, DATA_UPLOAD_MAX_MEMORY_SIZE=None)
    return get_wsgi_application()


@cache
def client(url):
    return Client(url, resend_for=1)


def protected(app, written):
    options = {name.replace("-", "_"): value for name, value in written.items()}
    options["client"] = client(options.pop("ledger"))
    options["attributes"] = options.pop("attribute", {})
    options["costs"] = options.pop("cost", None)
    if "client_timeout" in options:
        options["client_timeout"] = float(options["client_timeout"].removesuffix("s"))
    # The number of threads is what bounds a WSGI server's memory.
    options.pop("max_buffered_bytes", None)
    return SemelMiddleware(app, **options)


def ready(_environ, start_response):
    start_response("200 OK", [])
    return []


class Gunicorn(gunicorn.app.base.BaseApplication):
    def load_config(self):
        settings = {"bind": f"127.0.0.1:{CONFIG['port']}", "workers": 2, "threads": 8}
        settings |= {"preload_app": "--preload" in FLAGS, "control_socket_disable": True}
        # Gunicorn would stop these requests itself, and the middleware's checks would go untested.
        settings |= {"header_map": "dangerous", "limit_request_line": 0}
        gunicorn.http.message.RFC9110_5_3_SINGLETON_FIELDS -= {"CONTENT-TYPE"}
        for name, value in settings.items():
            self.cfg.set(name, value)

    def load(self):
        app = {"django": in_django, "flask": in_flask}[FRAMEWORK]()
        hosts = {host: protected(app, options) for host, options in CONFIG["hosts"].items()}
        return lambda environ, start: hosts.get(environ["HTTP_HOST"], ready)(environ, start)


Gunicorn().run()
