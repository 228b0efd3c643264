import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { status } from "@grpc/grpc-js";
import { ErrorReason, Outcome } from "semel-client";
import { State } from "semel-client/proto";
import {
  etcd,
  fresh,
  ledger,
  neverRuns,
  newClient,
  recordOf,
  replica,
  startLink,
  startRefuser,
  startReplica,
  until,
} from "./support.js";

const nothing = () => {};

/** A client whose next call applies, but is never answered. */
async function deafClient(t, options) {
  const link = await startLink(t);
  const client = newClient(t, link.url, options);
  await client.admit(fresh());
  link.loseReplies();
  return { link, client };
}

describe("when replicas fail", { concurrency: true }, () => {
  for (const signal of ["SIGKILL", "SIGSTOP"]) {
    it(`commits through another after ${signal}`, async (t) => {
      const [first, second] = await Promise.all([startReplica(), startLink(t)]);
      second.cut();
      const request = fresh();
      await newClient(t, [first.url, second.url]).once(request, () => {
        first.signal(signal);
        second.mend();
        return { status: 201 };
      });
      assert.equal((await ledger.once(request, neverRuns)).response.status, 201);
    });
  }

  it("passes over one that accepts a connection and says nothing", async (t) => {
    const silent = await startReplica();
    silent.signal("SIGSTOP");
    const client = newClient(t, [silent.url], { resendForMs: 0 });
    await assert.rejects(client.admit(fresh()), /did not connect in time/);
    const answer = newClient(t, [silent.url, replica.url]).once(fresh(), nothing);
    assert.equal((await answer).outcome, Outcome.ACQUIRED);
  });

  it("gets its own reservation back after a lost reply", async (t) => {
    const { link, client } = await deafClient(t, { resendForMs: 60_000 });
    const request = fresh();
    const answer = client.once(request, (attempt) => ({ status: attempt.number }));
    await until(() => recordOf(request));
    link.cut();
    link.mend();
    assert.equal((await answer).response.status, 1);
  });

  it("frees the key of a Reserve that applied but was given up", async (t) => {
    const { link, client } = await deafClient(t, { resendForMs: 0 });
    const request = fresh();
    const refused = assert.rejects(client.once(request, neverRuns), { name: "NotReservedError" });
    await until(() => recordOf(request));
    link.cut();
    await refused;
    link.mend();
    await until(async () => !(await recordOf(request)));
  });

  it("frees the keys of a batch that applied but was given up", async (t) => {
    const { link, client } = await deafClient(t, { resendForMs: 0 });
    const request = fresh();
    const refused = assert.rejects(client.batch([{ reserve: request }]), { name: "LedgerError" });
    await until(() => recordOf(request));
    link.cut();
    await refused;
    link.mend();
    await until(async () => !(await recordOf(request)));
  });

  it("sends a Commit again while the ledger is full, but not after a final error", async (t) => {
    const { RESOURCE_EXHAUSTED, OUT_OF_RANGE } = status;
    const codes = [RESOURCE_EXHAUSTED, RESOURCE_EXHAUSTED];
    const client = newClient(t, await startRefuser(t, "Commit", codes));
    const request = fresh();
    await client.once(request, nothing);
    assert.deepEqual([codes, (await recordOf(request)).state], [[], State.COMMITTED]);
    codes.push(OUT_OF_RANGE);
    await assert.rejects(client.once(fresh(), nothing), { name: "NotCommittedError" });
  });

  it("tells the work when its hold runs out, and still commits", async (t) => {
    const link = await startLink(t);
    const request = fresh({ holdMs: 1000 });
    await newClient(t, link.url).once(request, async ({ signal }) => {
      link.cut();
      if (!signal.aborted) await once(signal, "abort");
      assert.match(signal.reason.message, /ran out/);
      sleep(1000).then(link.mend);
    });
    assert.equal((await ledger.once(request, neverRuns)).outcome, Outcome.REPLAYED);
  });

  it("keeps the response of work that was taken over", async (t) => {
    const link = await startLink(t);
    const request = fresh({ holdMs: 1000 });
    const stale = newClient(t, link.url).once(request, async (attempt) => {
      link.cut();
      await ledger.once({ ...request, resume: true, waitMs: 60_000 }, () => ({ body: "second" }));
      link.mend();
      await assert.rejects(attempt.checkpoint(1), {
        name: "LedgerError",
        reason: ErrorReason.RESERVATION_LOST,
      });
      return { body: "first" };
    });
    await assert.rejects(stale, (error) => {
      assert.equal(error.name, "NotCommittedError");
      assert.equal(error.cause.reason, ErrorReason.RESERVATION_LOST);
      return `${error.response.body}` === "first";
    });
    assert.equal(`${(await ledger.once(request, neverRuns)).response.body}`, "second");
  });
});

it("tells work that has blocked the event loop that its hold ran out", async () => {
  await ledger.once(fresh({ holdMs: 1000, waitMs: 0 }), (attempt) => {
    const deadline = performance.now() + 30_000;
    while (!attempt.signal.aborted) assert.ok(performance.now() < deadline);
  });
});

it("sends a batch's items again while etcd is frozen", async (t) => {
  const client = newClient(t, replica.url, { resendForMs: 60_000 });
  const impatient = newClient(t, replica.url, { resendForMs: 0 });
  etcd.signal("SIGSTOP");
  const patient = client.batch([{ reserve: fresh() }]);
  const [failed] = await impatient.batch([{ reserve: fresh() }]);
  etcd.signal("SIGCONT");
  assert.equal(failed.value.reason, ErrorReason.STORE_UNAVAILABLE);
  assert.equal((await patient)[0].value.outcome, Outcome.ACQUIRED);
});
