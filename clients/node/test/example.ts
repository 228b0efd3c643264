// Compiled against the installed package, to check its types as a user meets them.

import express from "express";
import type { Pool } from "pg";
import { Client, NotCommittedError, Outcome } from "semel-client";
import { idempotency, keepBody } from "semel-client/express";
import { Receipts } from "semel-client/pg";
import { State } from "semel-client/proto";

const ledger = new Client("http://127.0.0.1:50051");
const once = idempotency(ledger, { scope: (request) => request.get("X-Api-Key") });

express()
  .use(express.json({ verify: keepBody }))
  .post("/payouts", once, (_request, response) => {
    const id: string = response.locals.attempt.recordId;
    response.status(201).json({ id });
  });

try {
  const { outcome } = await ledger.once({ scope: "shop", key: "event-1" }, async () => {});
  console.log(Outcome[outcome], State.COMMITTED);
  // @ts-expect-error: a body is text or bytes.
  await ledger.once({ scope: "shop", key: "event-2" }, () => ({ body: { id: 1 } }));
} catch (error) {
  if (error instanceof NotCommittedError) console.log(error.response.status, error.cause.reason);
}

declare const pool: Pool;
const withReceipts = idempotency(ledger, { scope: "const:acme", receipts: new Receipts(pool) });
express().post("/refunds", withReceipts, async (_, response) => {
  response.json((await response.locals.transaction.query("SELECT 1")).rows);
});
