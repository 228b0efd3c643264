// What is particular to Node. tests/clients has the cases that every client shares.

import assert from "node:assert/strict";
import { it } from "node:test";
import { Outcome } from "semel-client";
import { fresh, ledger, neverRuns, recordOf } from "./support.js";

it("refuses a request whose fields are not text", async () => {
  await assert.rejects(ledger.once(fresh({ scope: { id: 7 } }), neverRuns), /must be a string/);
  await assert.rejects(ledger.once(fresh({ body: { id: 7 } }), neverRuns), /string or bytes/);
});

it("tells a failed Reserve from the ledger's other errors", async () => {
  const request = fresh({ namespace: "absent" });
  await assert.rejects(ledger.once(request, neverRuns), { name: "NotReservedError" });
  await assert.rejects(ledger.admit(request), { name: "LedgerError" });
});

it("names the class of the error in an abandoned record, and aborts the signal", async () => {
  class BankError extends Error {}
  const request = fresh();
  let seen;
  const work = (attempt) => {
    seen = attempt;
    throw new BankError("a secret");
  };
  await assert.rejects(ledger.once(request, work), BankError);
  assert.equal((await recordOf(request)).releaseReason, "BankError");
  assert.ok(seen.signal.aborted);
  assert.match(seen.fingerprint, /^[\da-f]+( [\da-f]+)*$/);
  assert.equal(seen.retentionMs, 24 * 3600_000);
});

it("frees only the key of the attempt that had no effect", async () => {
  const [outer, inner] = [fresh(), fresh()];
  const nested = ledger.once(outer, () =>
    ledger.once(inner, (attempt) => {
      throw attempt.noEffect(new RangeError("closed today"));
    }),
  );
  await assert.rejects(nested, RangeError);
  assert.equal(await recordOf(inner), undefined);
  assert.equal((await ledger.once(outer, neverRuns)).outcome, Outcome.UNRESOLVED);
});

it("tells work that has blocked the event loop that its hold ran out", async () => {
  await ledger.once(fresh({ holdMs: 1000, waitMs: 0 }), (attempt) => {
    const deadline = performance.now() + 30_000;
    while (!attempt.signal.aborted) assert.ok(performance.now() < deadline);
    assert.match(attempt.signal.reason.message, /ran out/);
  });
});
