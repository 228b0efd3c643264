// What is particular to Express. The rules of every edge are in tests/http/scenarios.yaml.

import assert from "node:assert/strict";
import { buffer } from "node:stream/consumers";
import { describe, it } from "node:test";
import express from "express";
import express4 from "express4";
import { idempotency } from "semel-client/express";
import { startApi } from "./api.js";
import { ledger, newClient, startLink, until } from "./support.js";

const echo = (request, response) => response.status(201).json(request.body ?? {});
const withKey = (key) => ({ headers: { "Idempotency-Key": key } });

describe("a request", { concurrency: true }, () => {
  for (const [version, framework] of Object.entries({ 4: express4, 5: express })) {
    for (const [place, parsers] of Object.entries({
      before: {},
      after: { before: [], after: framework.json({ limit: "1mb" }) },
    })) {
      it(`is compared by its bytes, with Express ${version}'s parser ${place}`, async (t) => {
        const api = await startApi(t, echo, { framework, ...parsers });
        const note = "x".repeat(90_000);
        const first = await api.send({ body: `{"amount":9007199254740992,"note":"${note}"}` });
        assert.equal(JSON.parse(first.text).note, note);
        const again = await api.send({ body: `{"note":"${note}","amount":9007199254740992}` });
        assert.deepEqual([again.status, again.text, again.replayed], [201, first.text, true]);
        const other = await api.send({ body: `{"amount":9007199254740993,"note":"${note}"}` });
        assert.equal(other.code, "idempotency_conflict");

        for (const encoding of [undefined, "chunked"]) {
          const headers = { "Idempotency-Key": `empty-${encoding}`, "Transfer-Encoding": encoding };
          assert.equal((await api.send({ body: "", headers })).status, 201);
        }
        assert.equal(api.runs, 3);
      });
    }
  }

  it("fails, naming the fix, when its bytes are gone or it is checked twice", async (t) => {
    const parsed = await startApi(t, echo, { before: express.json() });
    assert.match((await parsed.send()).text, /verify: keepBody/);
    const twice = await startApi(t, echo, { after: idempotency(ledger, { scope: () => "a" }) });
    assert.match((await twice.send()).text, /one request twice/);
    const reserve = (request) => buffer(request).then(() => ({}));
    const taken = await startApi(t, echo, { before: [], costs: { n: "json:/n" }, reserve });
    assert.match((await taken.send()).text, /verify: keepBody/);
    assert.equal(parsed.runs + twice.runs + taken.runs, 0);
  });

  it("is compared by its bytes when a function gives its key", async (t) => {
    const api = await startApi(t, echo, { key: "query:none", reserve: () => ({ key: "order-1" }) });
    assert.equal((await api.send({ body: '{"amount":1}' })).status, 201);
    assert.equal((await api.send({ body: '{"amount":999}' })).code, "idempotency_conflict");
  });

  it("has the same path when it names its host", async (t) => {
    const api = await startApi(t, echo);
    await api.send({ path: "/shops/7" });
    assert.ok((await api.send({ path: "http://api.test/shops/7#top" })).replayed);
  });

  it("has its key read from a body that a parser has kept", async (t) => {
    const api = await startApi(t, echo, { key: "json:/events/1/id" });
    const body = '{"events":[{"id":1},{"id":"evt_2"}]}';
    await api.send({ body, ...withKey("a") });
    assert.ok((await api.send({ body, ...withKey("b") })).replayed);
  });

  it("that has stalled gives way when memory is short", async (t) => {
    const limits = { maxBodyBytes: 2 << 20, maxBufferedBytes: 4 << 20 };
    const api = await startApi(t, echo, { before: [], ...limits });
    const headers = { "Idempotency-Key": "stalled", "Content-Length": 2 << 20 };
    let refusal;
    api.send({ headers, body: "x".repeat((2 << 20) - 1) }).then(({ code }) => {
      refusal = code;
    });
    await until(async () => {
      assert.equal((await api.send({ body: "x".repeat(1000) })).status, 201);
      return refusal;
    });
    assert.equal(refusal, "gateway_overloaded");
  });

  it("takes its cost and attributes from functions", async (t) => {
    const limited = await startApi(t, echo, { namespace: "limited", reserve: () => ({ cost: 2 }) });
    assert.match((await limited.send()).headers.ratelimit, /r=0/);
    assert.ok((await limited.send()).replayed);
    assert.equal((await limited.send(withKey("key-2"))).status, 429);

    const attributes = (request) => ({ amount: request.body.amount });
    const bank = await startApi(t, echo, { namespace: "bank", attributes });
    for (const body of ['{"amount":101}', '{"amount":[1]}', "{}"]) {
      assert.equal((await bank.send({ body })).status, 400, body);
    }
    assert.equal((await bank.send({ body: '{"amount":"100"}' })).status, 201);
  });

  it("is reported when the ledger is down", async (t) => {
    const link = await startLink(t);
    link.cut();
    const api = await startApi(t, echo, { client: newClient(t, link.url, { resendForMs: 0 }) });
    assert.equal((await api.send()).status, 503);
    assert.equal(api.errors[0].name, "NotReservedError");
  });
});

it("takes a list for an option with commas", async (t) => {
  const api = await startApi(t, (_, response) => response.sendStatus(400), {
    scope: ["cookie:id", "header:X-Api-Key"],
    key: ["query:id", "json:/id"],
    attributes: { amount: ["json:/amount"] },
    freeStatuses: [307, "4xx"],
  });
  for (const _ of [1, 2]) await api.send({ body: '{"id":"a"}' });
  assert.equal(api.runs, 2);
});

it("refuses JSON that its Content-Type reads otherwise", async (t) => {
  const api = await startApi(t, echo, { before: [], attributes: { amount: "json:/amount" } });
  const headers = { "Content-Type": "application/x-www-form-urlencoded" };
  const refused = await api.send({ headers, body: '{"amount":1,"a":"&amount=999&"}' });
  assert.equal(refused.code, "ambiguous_request");
  assert.equal((await api.send({ headers, body: '{"amount":1}' })).status, 201);
  assert.equal((await api.send({ headers, path: "/forms", body: "a=1&b=2" })).status, 201);
  headers["Content-Type"] = "application/json; charset=UTF-7";
  const inUtf7 = await api.send({ headers, body: '{"amount":1,"+AGE-mount":999}' });
  assert.equal(inUtf7.code, "ambiguous_request");
});

it("names a mistaken option", () => {
  for (const [options, message] of [
    [{ freeStatuses: [202] }, /202 cannot free or abandon/],
    [{ abandonStatuses: "50x" }, /"50x" is neither a status/],
    [{ key: "const:a" }, /const cannot be a key's source/],
    [{ key: "json:id" }, /starts with a slash: \/id/],
    [{ key: "json:/id", keyHeader: "Id" }, /not both/],
    [{ scope: "heder:X-Api-Key" }, /"heder:X-Api-Key" is none of header:NAME/],
    [{ corsOrigins: "https://shop.example/" }, /nor an origin like/],
    [{ trustedProxies: "10.0.0/8" }, /neither an address nor a network/],
    [{ retryHeader: "Should Retry" }, /no header name/],
    [{ maxBufferedBytes: 1000 }, /must be at least 20971520/],
  ]) {
    assert.throws(() => idempotency(ledger, { scope: () => "a", ...options }), message);
  }
});
