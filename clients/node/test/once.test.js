import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { status } from "@grpc/grpc-js";
import { Client, ErrorReason, Outcome } from "semel-client";
import { fresh, latch, ledger, neverRuns, recordOf, replica } from "./support.js";

const outcomeOf = async (request, work = neverRuns) => (await ledger.once(request, work)).outcome;
const nothing = () => {};

describe("once", { concurrency: true }, () => {
  it("replays status, repeated headers and bytes, and refuses another body", async () => {
    const request = fresh({ contentType: "application/json", body: '{"a":1,"b":2}' });
    const headers = [
      ["Link", "é"],
      ["Link", "2"],
    ];
    const body = Buffer.of(0, 255);
    const first = await ledger.once(request, () => ({ status: 201, headers, body }));
    assert.equal(first.outcome, Outcome.ACQUIRED);

    const replay = await ledger.once({ ...request, body: '{"b":2,"a":1}' }, neverRuns);
    assert.equal(replay.outcome, Outcome.REPLAYED);
    assert.deepEqual(replay.response, {
      status: 201,
      headers: [...headers, ["Idempotent-Replayed", "true"]],
      body,
      bodyOmitted: false,
    });

    const conflict = await ledger.once({ ...request, body: "{}" }, neverRuns);
    assert.deepEqual([conflict.response.status, conflict.refusal.differs], [409, ["body"]]);
  });

  it("runs the work once among racing duplicates", async () => {
    const request = fresh({ waitMs: 60_000 });
    let runs = 0;
    const race = () => ledger.once(request, () => ({ body: `run ${++runs}` }));
    const answers = await Promise.all(Array.from({ length: 20 }, race));
    assert.deepEqual([...new Set(answers.map(({ response }) => `${response.body}`))], ["run 1"]);
  });

  it("extends the hold while the work runs", async () => {
    const request = fresh({ holdMs: 5000 });
    await ledger.once(request, async (attempt) => {
      await sleep(9000);
      assert.equal(await outcomeOf(request), Outcome.IN_PROGRESS);
      assert.equal(attempt.signal.aborted, false);
    });
  });

  it("abandons an attempt that throws, and resumes from its checkpoint", async () => {
    const request = fresh();
    let first;
    const failing = ledger.once(request, async (attempt) => {
      first = attempt;
      await attempt.checkpoint(1, "debited");
      throw new Error("the bank is down");
    });
    await assert.rejects(failing, /the bank is down/);
    assert.ok(first.signal.aborted);
    assert.equal(await outcomeOf(request), Outcome.UNRESOLVED);

    const resumed = await outcomeOf({ ...request, resume: true }, (attempt) => {
      assert.deepEqual([attempt.number, attempt.recordId], [2, first.recordId]);
      assert.deepEqual(attempt.resumeFrom, { step: 1, data: Buffer.from("debited") });
      assert.ok(attempt.fence > first.fence);
    });
    assert.equal(resumed, Outcome.ACQUIRED);
  });

  it("frees only the key of the attempt that had no effect", async () => {
    const [outer, inner] = [fresh(), fresh()];
    const nested = ledger.once(outer, () =>
      ledger.once(inner, (attempt) => {
        throw attempt.noEffect(new RangeError("closed today"));
      }),
    );
    await assert.rejects(nested, RangeError);
    assert.equal(await outcomeOf({ ...inner, body: "other" }, nothing), Outcome.ACQUIRED);
    assert.equal(await outcomeOf(outer), Outcome.UNRESOLVED);
  });

  it("completes the key of a response too large to send", async () => {
    const large = "x".repeat(5 << 20);
    for (const response of [{ body: large }, { headers: { large } }]) {
      const request = fresh();
      const first = await ledger.once(request, () => response);
      assert.equal(first.response.body.length, response.body?.length ?? 0);
      assert.equal(await outcomeOf(request), Outcome.NOT_REPLAYABLE);
    }
  });

  it("sends a request too large for a Reserve as its digest", async () => {
    const request = fresh({ body: Buffer.alloc(5 << 20) });
    assert.equal(await outcomeOf(request, nothing), Outcome.ACQUIRED);
    assert.equal(await outcomeOf(request), Outcome.REPLAYED);
    assert.equal(await outcomeOf({ ...request, body: Buffer.alloc(5 << 20, 1) }), Outcome.CONFLICT);
  });

  it("runs exempt work every time, with the RateLimit headers", async () => {
    const request = fresh({ namespace: "limited", method: "GET", key: undefined });
    const { outcome, response } = await ledger.once(request, (attempt) => attempt.checkpoint(1));
    assert.equal(outcome, Outcome.EXEMPT);
    assert.match(new Headers(response.headers).get("RateLimit"), /r=1/);
    assert.equal(await outcomeOf(request, nothing), Outcome.EXEMPT);
    assert.equal(await outcomeOf(request), Outcome.RATE_LIMITED);
  });

  it("names the cause of a bad call", async () => {
    await assert.rejects(outcomeOf(fresh({ namespace: "absent" })), {
      name: "NotReservedError",
      code: status.INVALID_ARGUMENT,
      reason: ErrorReason.UNKNOWN_NAMESPACE,
    });
    await assert.rejects(outcomeOf(fresh({ scope: { id: 7 } })), /scope must be a string/);
    await assert.rejects(outcomeOf(fresh({ body: { id: 7 } })), /must be a string or bytes/);
    assert.throws(() => new Client([]), /no replica/);
    assert.throws(() => new Client("localhost:50051"), /must start with/);
    assert.throws(() => new Client(replica.url, { tls: {} }), /must start with https/);
    assert.throws(() => new Client(replica.url, { token: "a\nb" }), /not printable/);
  });

  it("closes only when the work under way has committed", async () => {
    const client = new Client(replica.url);
    const [request, started, mayEnd] = [fresh(), latch(), latch()];
    client.once(request, () => started.open() ?? mayEnd);
    await started;
    const closed = client.close();
    mayEnd.open();
    await closed;
    assert.equal(await outcomeOf(request), Outcome.REPLAYED);
    await assert.rejects(client.once(request, neverRuns), /closed/);
  });
});

describe("the other calls", { concurrency: true }, () => {
  it("admits up to the limit", async () => {
    const request = fresh({ namespace: "limited", cost: 2 });
    const first = await ledger.admit(request);
    assert.deepEqual([first.admitted, first.usage[0].remaining], [true, 0n]);
    assert.ok(new Headers(first.headers).has("RateLimit"));
    const second = await ledger.admit(request);
    assert.deepEqual([second.admitted, second.response.status], [false, 429]);
  });

  it("takes claims and gives them back", async () => {
    const shops = { namespace: "shops", attributes: { merchant: "acme" } };
    const create = (work) => outcomeOf(fresh({ ...shops, claims: [{ quota: "shops" }] }), work);
    let giveBack;
    await create((attempt) => attempt.giveBackClaims());
    await create((attempt) => {
      giveBack = attempt.claims;
    });
    assert.equal(await create(), Outcome.QUOTA_EXCEEDED);
    assert.ok((await ledger.updateClaims({ ...shops, giveBack })).applied);
    assert.equal(await create(nothing), Outcome.ACQUIRED);
  });

  it("answers a batch's items in order, each on its own", async () => {
    const [done, freed] = [fresh(), fresh()];
    const reserve = async (...requests) =>
      (await ledger.batch(requests.map((reserve) => ({ reserve })))).map(({ value }) => value);
    const [first, second, duplicate, bad] = await reserve(done, freed, done, { scope: "" });
    assert.equal(duplicate.outcome, Outcome.IN_PROGRESS);
    assert.equal(bad.reason, ErrorReason.BAD_REQUEST);

    const { token } = first.reservation;
    const results = [
      ...(await ledger.batch([{ extend: { token, holdMs: 60_000, checkpoint: { step: 1 } } }])),
      ...(await ledger.batch([
        { commit: { token, response: { body: "paid" } } },
        { release: { token: second.reservation.token, noEffect: true } },
      ])),
    ];
    assert.deepEqual(
      results.map((result) => result.case),
      ["extend", "commit", "release"],
    );
    const [replay, again] = await reserve(done, freed);
    assert.equal(`${Buffer.from(replay.response.body)}`, "paid");
    assert.equal(again.outcome, Outcome.ACQUIRED);
  });

  it("fetches the replays that do not fit their batch", async () => {
    const requests = Array.from({ length: 6 }, () => fresh());
    for (const request of requests) await ledger.once(request, () => ({ body: "x".repeat(1e6) }));
    const results = await ledger.batch(requests.map((reserve) => ({ reserve })));
    assert.deepEqual(
      results.map(({ value }) => value.response?.body.length),
      Array(6).fill(1e6),
    );
  });
});

it("says why a record is abandoned, and gives the work its key's id", async () => {
  class BankError extends Error {}
  for (const [error, reason] of [
    [new BankError("a secret"), "BankError"],
    [new DOMException("too slow", "TimeoutError"), "timeout"],
  ]) {
    const request = fresh();
    let seen;
    const work = (attempt) => {
      seen = attempt;
      throw error;
    };
    await assert.rejects(ledger.once(request, work), error);
    const record = await recordOf(request);
    assert.deepEqual([record.releaseReason, record.keyId], [reason, seen.keyId]);
    assert.match(seen.fingerprint, /^[\da-f]+( [\da-f]+)*$/);
    assert.equal(seen.retentionMs, 24 * 3600_000);
  }
});
