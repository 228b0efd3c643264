// What is particular to Express about costs. tests/http/scenarios.yaml has the rules of every edge.

import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import { describe, it } from "node:test";
import { Client } from "semel-client";
import { idempotency } from "semel-client/express";
import { startApi } from "./api.js";
import { ledger, replica, until } from "./support.js";

const keyless = { method: "GET", body: "" };

function hasUsed({ scope }, namespace, amount) {
  return until(async () => (await ledger.getUsage({ namespace, scope }))[0].used === amount);
}

/** Resolves when the response's head has arrived. */
async function open(api) {
  const request = get(api.url, { headers: { "X-Api-Key": api.scope }, agent: false });
  const [response] = await once(request, "response");
  return response.on("error", () => {});
}

describe("costs", { concurrency: true }, () => {
  it("are estimated by a function of the request", async (t) => {
    const costs = (request) => ({ tokens: request.body.words * 2, images: undefined });
    const api = await startApi(t, (_, response) => response.end(), { namespace: "metered", costs });
    assert.equal((await api.send({ body: '{"words":0.25}' })).code, "bad_request");
    assert.equal((await api.send({ body: '{"words":21}' })).status, 200);
    await hasUsed(api, "metered", 42n);
  });

  it("are taken from the trailer that an API sends to the gateway", async (t) => {
    const handler = (_, response) => {
      response.write("streamed");
      response.addTrailers({ "Semel-Cost": "tokens=7", Checksum: "abc" });
      response.end();
    };
    const api = await startApi(t, handler, { namespace: "metered" });
    const response = await open(api);
    await once(response.resume(), "end");
    assert.deepEqual({ ...response.trailers }, { checksum: "abc" });
    await hasUsed(api, "metered", 7n);
  });

  it("have their names checked when the middleware is made", () => {
    const options = { scope: "address", costs: { "a b": "const:1" } };
    assert.throws(() => idempotency(ledger, options), /"a b" is no cost's name/);
  });
});

describe("a request without a key", { concurrency: true }, () => {
  it("has freed its place when its response ends, even if the handler then throws", async (t) => {
    const handler = (_, response) => {
      response.send("done");
      throw new Error("too late");
    };
    const api = await startApi(t, handler, { namespace: "one-place" });
    for (let run = 0; run < 10; run++) assert.equal((await api.send(keyless)).text, "done");
  });

  it("frees its place after the grace, if its handler never ends the response", async (t) => {
    const options = { namespace: "one-place", graceMs: 100 };
    const api = await startApi(t, (_, response) => response.write("an event"), options);
    const response = await open(api);
    await hasUsed(api, "one-place", 1n);
    response.destroy();
    await hasUsed(api, "one-place", 0n);
  });

  it("does not keep the client from closing, if it has no place and no estimate", async (t) => {
    const client = new Client(replica.url);
    const api = await startApi(t, (_, response) => response.write("an event"), { client });
    const response = await open(api);
    await client.close();
    assert.equal(response.complete, false);
  });
});
