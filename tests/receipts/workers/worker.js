// The worker for Node's libraries. ../README.md has its contract.

import { randomUUID } from "node:crypto";
import { buffer } from "node:stream/consumers";
import express from "express";
import pg from "pg";
import { Client } from "semel-client";
import { idempotency } from "semel-client/express";
import { Receipts } from "semel-client/pg";

const [address, postgres] = process.argv.slice(2);

function cached(make) {
  const made = {};
  return (...names) => (made[names] ??= make(...names));
}

const clientFor = cached((ledger) => new Client(ledger));
const poolFor = cached((role) => {
  const connectionString = `postgresql://${role}@${postgres}/postgres`;
  return new pg.Pool({ connectionString, max: 12 }).on("error", () => {});
});
const receiptsFor = cached((role) => new Receipts(poolFor(role)));
const middlewareFor = cached((ledger, role) =>
  idempotency(clientFor(ledger), {
    scope: () => "acme",
    costs: { tokens: "header:X-Estimate" },
    receipts: receiptsFor(role),
    onError() {},
  }),
);

async function pay(request, attempt, transaction) {
  const [id, then] = [randomUUID(), request.get("X-Then")];
  const insert = () =>
    transaction.query("INSERT INTO payouts VALUES ($1, $2)", [id, request.get("Idempotency-Key")]);
  await insert();
  if (then === "repeat") await insert();
  if (request.get("X-Sql")) await transaction.query(request.get("X-Sql"));
  if (then === "swallow")
    await (async () => transaction.query({ text: "ROLLBACK" }))().catch(() => {});
  if (request.get("X-Estimate")) attempt.setCost("tokens", 7);
  if (then === "fail") throw new Error("the test says to fail");
  if (then === "decline") attempt.giveBackClaims();
  return {
    status: then === "refuse" ? 429 : 201,
    headers: [["x-payout", id]],
    body: id.padEnd(then === "large" ? 2 << 20 : 0),
  };
}

function withoutReceipt(pool, client, reserve, work) {
  return client.once({ ...reserve, resume: true }, async (attempt) => {
    const connection = await pool.connect();
    try {
      await connection.query("BEGIN");
      const response = await work(attempt, connection);
      await connection.query("COMMIT");
      return response;
    } finally {
      connection.release();
    }
  });
}

function send(response, { status, headers, body }) {
  response.status(status).set(Object.fromEntries(headers)).end(body);
}

async function choose(request, response, next) {
  const [adapter, role, ledger] = ["X-Adapter", "X-Role", "X-Ledger"].map((name) =>
    request.get(name),
  );
  const [client, receipts, { path }] = [clientFor(ledger), receiptsFor(role), request];
  if (path === "/reconcile") return response.json(await receipts.reconcile(client));
  if (path === "/migrate") return response.json(await receipts.migrate());
  if (path === "/prune")
    return response.json(await receipts.prune({ graceMs: 86_400_000, piece: 2 }));
  if (adapter === "express") return middlewareFor(ledger, role)(request, response, next);

  const resource = request.get("X-Claim");
  const reserve = {
    scope: "acme",
    key: request.get("X-Then") === "exempt" ? "" : request.get("Idempotency-Key"),
    method: "POST",
    path,
    contentType: request.get("Content-Type"),
    body: await buffer(request),
    claims: resource ? [{ quota: "payouts", resource }] : [],
    costs: { tokens: Number(request.get("X-Estimate") ?? 0) },
  };
  const work = (attempt, transaction) => pay(request, attempt, transaction);
  const answer = await (adapter === "node-bare"
    ? withoutReceipt(poolFor(role), client, reserve, work)
    : receipts.once(client, reserve, work));
  send(response.set("X-Outcome", answer.outcome), answer.response);
}

const [host, port] = address.split(":");
const server = express()
  .get("/ready", (_, response) => response.end())
  .use(choose, async (request, response) => {
    const { attempt, transaction } = response.locals;
    send(response, await pay(request, attempt, transaction));
  })
  .use((error, _request, response, _next) => response.status(500).end(String(error)))
  .listen(port, host);
server.keepAliveTimeout = 600_000;
