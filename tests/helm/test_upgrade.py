"""`helm upgrade` from the last release and `helm rollback`, under that release's own callers.

The callers use the Services' names, so this runs only where those resolve, as under .ci/helm.
"""

import itertools
import os
import threading
import time
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from kube import Release, is_ready
from tools import CHART, eventually, run

import semel
from semel.v1 import ledger_pb2 as api

SOURCE = Path(os.environ["RELEASE_SOURCE"])
OLD, NEW = os.environ["RELEASE_PROGRAM"], os.environ["SEMEL_BINARY"]
# With `resume`, a hold that is lost shows as a second run.
POLICY = '[namespace.default]\nhold = "1h"\nresume = true\n'


class Keys:
    """The responses of each key's runs, and those that its callers got."""

    def __init__(self):
        self.runs, self.answers = defaultdict(list), defaultdict(set)

    def work(self, key):
        response = uuid.uuid4().hex.encode()
        self.runs[key].append(response)
        return response

    def wrong(self):
        runs, answers = dict(self.runs), dict(self.answers)
        twice = [key for key in runs if len(runs[key]) > 1]
        return twice + [key for key in answers if not answers[key] <= set(self.runs[key])]


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        response = self.server.keys.work(self.path[1:])
        self.send_response(201)
        self.send_header("Content-Length", len(response))
        self.end_headers()
        self.wfile.write(response)

    def log_message(self, *_):
        pass


def through_client(client, keys, key):
    request = api.ReserveRequest(key=api.Key(scope="acme", value=key))
    answer = client.once(request, lambda _: api.Response(status=201, body=keys.work(key)))
    return answer.response.status, answer.response.body


def through_gateway(gateway, key):
    answer = gateway.post(f"/{key}", headers={"Idempotency-Key": key})
    return answer.status_code, answer.content


class Load:
    """Each caller asks for each key of its kind, at about the same time as the others."""

    def __init__(self, keys, callers):
        self.keys, self.callers = keys, callers
        self.answered, self.failures = Counter(), defaultdict(list)
        self.stopping = threading.Event()
        self.pool = ThreadPoolExecutor(len(callers))
        self.began = time.monotonic()
        self.workers = [self.pool.submit(self.work, name) for name in callers]

    def work(self, name):
        while not self.stopping.wait(0.2 - (time.monotonic() - self.began) % 0.2):
            self.request(name, int((time.monotonic() - self.began) / 0.2))

    def request(self, name, turn):
        kind, call = self.callers[name]
        key = f"{kind}-{turn}"
        try:
            status, body = call(key)
        except semel.LedgerError as error:
            status, body = None, repr(error)
        if status == 201:
            self.keys.answers[key].add(body)
            self.answered[name] += 1
        elif status != 409:
            self.failures[name].append(f"{key}: {status} {body}")
        return status

    def goes_on(self):
        goal = {name: self.answered[name] + 10 for name in self.callers}
        eventually("all are answered", lambda: all(self.answered[it] >= goal[it] for it in goal))
        assert self.keys.wrong() == []

    def stop(self):
        self.stopping.set()
        for worker in self.workers:
            worker.result()


@pytest.fixture(scope="module")
def release(namespace):
    assert Path(semel.__file__).is_relative_to(SOURCE), "this is not the release's client"
    values = ["-f", os.environ.get("HELM_VALUES") or os.devnull, "--set-file=policy=/dev/stdin"]
    namespace.helm("install", "semel", SOURCE / "helm/semel", "--wait", *values, input=POLICY)
    return Release(namespace, "semel", {})


@pytest.fixture(scope="module")
def load(namespace, release, shared):
    keys, token = Keys(), namespace.secret("semel-token", "token")
    service, headless = (f"http://semel{it}.{namespace.name}.svc:50051" for it in ("", "-headless"))

    upstream = shared.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Api))
    upstream.keys = keys
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    shared.callback(upstream.shutdown)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEMEL_BINARY", OLD)
        flags = [f"--ledger={service}", f"--token={token}", "--scope=const:acme"]
        url = f"http://127.0.0.1:{upstream.server_port}"
        gateway = shared.semel("gateway", f"--upstream={url}", *flags)
    http = shared.enter_context(httpx.Client(base_url=gateway.url, trust_env=False, timeout=120))

    callers = {f"gateway {n}": ("http", partial(through_gateway, http)) for n in (1, 2)}
    for name, url in {"service": service, "headless": headless}.items():
        client = shared.enter_context(semel.Client(url, token=token))
        callers[name] = ("grpc", partial(through_client, client, keys))
    load = Load(keys, callers)
    try:
        load.goes_on()
        yield load
    finally:
        load.stop()


def version(program):
    return run(program, "--version").split()[1]


def roll(release, load, program, *command):
    """Runs a command of Helm's, and watches the pods until every replica runs the program."""
    shared_runs, fewest_members = [], 3

    def versions():
        pods = filter(is_ready, release.pods("ledger").values())
        return {pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods}

    with ThreadPoolExecutor() as pool:
        helm = pool.submit(release.namespace.helm, *command, "--wait", "--timeout=10m")
        while not helm.done():
            if len(versions()) == 2:
                shared_runs.append(len(load.keys.runs))
            fewest_members = min(fewest_members, len(release.ready("etcd")))
            time.sleep(1)
    helm.result()
    release.settle()
    load.goes_on()
    failed = {name: len(failures) for name, failures in load.failures.items()}
    print(f"\n{shared_runs[-1] - shared_runs[0]} keys ran beside both versions; failed: {failed}")
    assert versions() == {version(program)}
    assert shared_runs[-1] > shared_runs[0]
    assert fewest_members >= 2


def test_the_upgrade_fails_no_request(release, load):
    assert version(OLD) != version(NEW)
    roll(release, load, NEW, "upgrade", "semel", CHART, "--reuse-values")
    assert load.failures == {}
    release.helm_test()


def test_each_member_served_for_a_while_before_the_next_was_stopped(release):
    members = [pod for _, pod in sorted(release.pods("etcd").items(), reverse=True)]
    for earlier, later in itertools.pairwise(members):
        started = earlier["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]
        [ready] = [it for it in earlier["status"]["conditions"] if it["type"] == "Ready"]
        times = [started, ready["lastTransitionTime"], later["metadata"]["creationTimestamp"]]
        started, ready, replaced = map(datetime.fromisoformat, times)
        print(f"\nready after {ready - started}, and the next replaced after {replaced - started}")
        # The kubelet adds probes of its own to a pod that is unready, so this can be under 10 s.
        assert (ready - started).seconds >= 5
        assert replaced >= ready


def test_the_rollback_fails_no_request_through_the_service(release, load):
    roll(release, load, OLD, "rollback", "semel", "1")
    # The old chart replaces replicas faster than a client of the headless Service looks them up.
    load.failures.pop("headless", None)
    assert load.failures == {}
    release.helm_test()


def test_every_key_ran_once_and_replays(load):
    load.stop()
    ran = list(load.keys.runs)
    for key in ran:
        kind, turn = key.split("-")
        assert load.request("service" if kind == "grpc" else "gateway 1", turn) == 201, key
    print(f"\n{len(ran)} keys ran once and replayed")
    assert load.keys.wrong() == []
