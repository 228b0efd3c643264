// The Node racer. test_race.py says what a racer does.

import { connect } from "node:net";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { Client } from "../../clients/node/dist/index.js";

const client = new Client(process.env.REPLICAS);

for await (const order of createInterface({ input: process.stdin })) {
  pay(...order.split(" "))
    .catch((error) => ({ error: String(error) }))
    .then((report) => console.log(JSON.stringify(report)));
}
await client.close();

async function pay(key, amount) {
  const sent = JSON.stringify({ to: "Zoë", amount: Number(amount) }, null, 2);
  const { outcome, response } = await client.once(
    { scope: "interop", key, contentType: "application/json", body: sent, waitMs: 60_000 },
    () => callBank(key),
  );
  const { status, headers, body } = response;
  return { key, sent, outcome, status, headers, body: body.toString("hex") };
}

async function callBank(key) {
  const [host, port] = process.env.BANK.split(":");
  const bank = connect(Number(port), host);
  bank.write(`node ${key}\n`);
  return { status: 201, headers: { "Paid-By": "node" }, body: await buffer(bank) };
}
