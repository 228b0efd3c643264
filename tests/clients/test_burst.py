"""Thousands of calls at once, through one client."""

import time
from collections import Counter

import pytest

from processes import PATIENCE
from semel.v1 import ledger_pb2 as pb
from witness import PAID, SECOND

pytestmark = pytest.mark.not_for("blocking", reason="each call would need a thread")

AT_ONCE = 5000
# More calls than a replica takes at once on one connection.
DUPLICATES = 2200


def test_what_ran_replays_and_what_was_refused_can_run(processes, tmp_path, connect, reserve):
    url, worked = processes.semel("serve", f"--data-dir={tmp_path}").url, Counter()
    bodies = [b"%d" % number for number in range(AT_ONCE)]

    def send_all(client):
        runs = {body: client.once(reserve(body.decode())) for body in bodies}
        unbegun, give_up = dict(runs), time.monotonic() + PATIENCE
        while unbegun:
            assert time.monotonic() < give_up, "the burst has stalled"
            # The work takes a while, so that much of it is under way at once.
            time.sleep(0.5)
            for body in [body for body, run in unbegun.items() if run.began.done()]:
                give_up = time.monotonic() + PATIENCE
                if (run := unbegun.pop(body)).began.result() is not None:
                    worked[body] += 1
                    run.work().order("return", response=pb.Response(body=body))
        client.close().result()
        return runs.values()

    replies = [run.reply.result(PATIENCE) for run in send_all(connect(url))]
    assert {reply["error"]["kind"] for reply in replies if "error" in reply} <= {"ledger"}
    retries = send_all(connect(url, resend_for_ms=PATIENCE * 1000))
    assert [run.result().response.body for run in retries] == bodies
    assert worked == Counter(bodies)


def test_waiting_duplicates_keep_out_neither_another_key_nor_the_commit(
    processes, etcd, ledger, connect, reserve
):
    # Together, two replicas would let more duplicates wait than a client has room for.
    urls = [ledger.url, processes.replica(etcd).url]
    # The Commit gets one round of tries, which ends long before the duplicates stop waiting.
    client = connect(urls, resend_for_ms=PATIENCE * 1000, commit_for_ms=0)
    request = reserve(wait=60 * SECOND, hold=120 * SECOND)
    work = client.once(request).work()
    duplicates = [client.once(request) for _ in range(DUPLICATES)]

    other = client.once(reserve("other"))
    other.began.result(40)
    other.work().finish(PAID).result()
    work.finish(PAID).result()
    outcomes = Counter(run.unworked().result().outcome for run in duplicates)
    assert outcomes.keys() <= {pb.OUTCOME_REPLAYED, pb.OUTCOME_IN_PROGRESS}
    assert outcomes[pb.OUTCOME_REPLAYED] >= 1000
