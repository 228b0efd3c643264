// The Node client's driver. ../../README.md has the protocol.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { context, propagation } from "@opentelemetry/api";
import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { Client, ErrorReason, LedgerError, NotCommittedError, Outcome } from "semel-client";
import * as proto from "semel-client/proto";

const schemas = { ...proto };
const clients = new Map();
const inboxes = new Map();

const calls = {
  Admit: async (client, request) => withMessages(await client.admit(fromAdmit(request))),
  Settle: (client, request) => client.settle(request),
  GetUsage: async (client, request) => ({ usage: await client.getUsage(request) }),
  UpdateClaims: async (client, request) => withMessages(await client.updateClaims(request)),
  Get: async (client, { record }) => ({ record: await client.get(fromKey(record.value)) }),
  async Batch(client, { items }) {
    const results = await client.batch(items.map(fromItem));
    return { items: results.map((result) => ({ result })) };
  },
};

const clientOrders = {
  connect({ id, urls, token, ca, cert, key, resend_for_ms, commit_for_ms }) {
    const read = (path) => path && readFileSync(path);
    const tls = (ca ?? cert) && { ca: read(ca), cert: read(cert), key: read(key) };
    const options = { token, tls, resendForMs: resend_for_ms, commitForMs: commit_for_ms };
    clients.set(id, new Client(urls, options));
  },
  close: (_order, client) => client.close(),
  async once(order, client) {
    const request = fromReserve(decode("ReserveRequest", order.request));
    const found = await run(order, (work) => client.once(request, work));
    return { reply: encode("ReserveResponse", withMessages(found)) };
  },
  async meter(order, client) {
    const request = fromAdmit(decode("AdmitRequest", order.request));
    const { outcome } = await run(order, (work) => client.meter(request, work));
    return { reply: encode("AdmitResponse", { admitted: outcome === Outcome.EXEMPT }) };
  },
  async call({ method, request }, client) {
    const reply = await calls[method](client, decode(`${method}Request`, request));
    return { reply: encode(`${method}Response`, reply) };
  },
};

const workOrders = {
  async checkpoint(order, attempt) {
    const { step, data } = decode("Checkpoint", order.checkpoint);
    await attempt.checkpoint(step, data);
  },
  is_lost: (_order, { signal }) => ({ lost: signal.aborted }),
  async wait_lost(_order, { signal }) {
    if (!signal.aborted) await once(signal, "abort");
  },
  give_back_claims: (_order, attempt) => attempt.giveBackClaims(),
  set_costs({ costs }, attempt) {
    for (const [name, amount] of Object.entries(costs)) attempt.setCost(name, amount);
  },
};

new NodeTracerProvider().register();
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order.work) inboxes.get(order.work).write(order);
  else answer(order, clientOrders, clients.get(order.client));
}
process.exit();

async function answer(order, orders, subject) {
  try {
    write(order, await orders[order.do](order, subject));
  } catch (error) {
    write(order, { error: describe(error) });
  }
}

function run(order, start) {
  const inbox = new PassThrough({ objectMode: true });
  inboxes.set(order.id, inbox);
  const work = async (attempt) => {
    const { number, fence, recordId, keyId, resumeFrom, claims } = attempt;
    const seen = { attempt: number, fence, recordId, keyId, checkpoint: resumeFrom, claims };
    write(order, { began: encode("Reservation", seen) });
    for await (const step of inbox) {
      if (step.do in workOrders) {
        await answer(step, workOrders, attempt);
        continue;
      }
      write(step);
      if (step.do === "return") return fromResponse(decode("Response", step.response));
      if (step.how === "timeout") throw new DOMException("a secret", "TimeoutError");
      const error = new RangeError("a secret");
      throw step.how === "no_effect" ? attempt.noEffect(error) : error;
    }
  };
  return context
    .with(propagation.extract(context.active(), order), () => start(work))
    .finally(() => inboxes.delete(order.id));
}

function describe(error) {
  const { message } = error;
  const cause = ({ code, reason }) => ({ code, reason: reason ? ErrorReason[reason] : "" });
  if (error instanceof LedgerError) return { kind: "ledger", message, ...cause(error) };
  if (error instanceof NotCommittedError) {
    const response = encode("Response", withMessages(error.response));
    return { kind: "not_committed", message, response, ...cause(error.cause) };
  }
  return { kind: message === "a secret" ? "work" : "other", message };
}

function write({ id }, fields) {
  console.log(JSON.stringify({ id, ...fields }));
}

function encode(name, fields) {
  const schema = schemas[`${name}Schema`];
  return Buffer.from(toBinary(schema, create(schema, fields))).toString("base64");
}

function decode(name, text) {
  return fromBinary(schemas[`${name}Schema`], Buffer.from(text, "base64"));
}

// The rest turns the ledger's messages into the client's plain objects, and back.

function fromKey({ value, ...rest }) {
  return { ...rest, key: value };
}

function fromReserve({ key, payload, wait, ...rest }) {
  const { contentType, content } = payload ?? {};
  const body = content?.case && { [content.case]: content.value };
  const waitMs = wait && durationMs(wait);
  return { ...fromKey(key), contentType, ...body, waitMs, ...fromAdmit(rest) };
}

// Without its type's name, nothing takes the result for a finished message.
function fromAdmit({ $typeName, hold, ...rest }) {
  return { ...rest, holdMs: hold && durationMs(hold) };
}

function fromResponse(response) {
  return response && { ...response, headers: response.headers.map((it) => [it.name, it.value]) };
}

function fromItem({ call: { case: name, value } }) {
  if (name === "reserve") return { reserve: fromReserve(value) };
  return { [name]: { ...fromAdmit(value), response: fromResponse(value.response) } };
}

function withMessages({ headers = [], response, ...rest }) {
  return {
    ...rest,
    headers: headers.map(([name, value]) => ({ name, value })),
    response: response && withMessages(response),
  };
}
