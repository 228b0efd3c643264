import assert from "node:assert/strict";
import { describe, it } from "node:test";
import express from "express";
import express4 from "express4";
import { idempotency } from "semel-client/express";
import { startApi } from "./api.js";
import { ledger, newClient, startGateway, startLink } from "./support.js";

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
    assert.equal(parsed.runs + twice.runs, 0);
  });

  it("has one key, bare or quoted, in its own scope", async (t) => {
    const api = await startApi(t, echo);
    await api.send(withKey('a"b'));
    assert.ok((await api.send(withKey('"a\\"b"'))).replayed);
    const stranger = { "Idempotency-Key": 'a"b', "X-Api-Key": api.scope.repeat(20) };
    assert.equal((await api.send({ headers: stranger })).status, 201);
    for (const key of [["a", "b"], '"a', '"a", "b"', "\xff"]) {
      assert.equal((await api.send(withKey(key))).code, "idempotency_key_invalid");
    }
    assert.equal((await api.send(withKey(undefined))).code, "idempotency_key_required");
    assert.equal((await api.send({ headers: { "X-Api-Key": undefined } })).status, 401);
    assert.equal(api.runs, 2);
  });

  it("has one spelling of its path", async (t) => {
    const api = await startApi(t, echo, { errorFormat: "problem" });
    await api.send({ path: "/shops/7/caf%c3%a9" });
    for (const path of ["/shops/%37/caf%C3%A9", "http://api.test/shops/7/caf%C3%A9#top"]) {
      assert.ok((await api.send({ path })).replayed, path);
    }
    for (const path of ["/a/../b", "/a/%2e", "//a", "/a%2Fb", "/a;b", "/a%00"]) {
      const { code, headers } = await api.send({ path });
      assert.equal(code, "ambiguous_request", path);
      assert.equal(headers["content-type"], "application/problem+json");
    }
    assert.equal(api.runs, 1);
  });

  it("is refused past the body limit, unless its route is exempt", async (t) => {
    const count = (request, response) => response.send(`${request.body.length}`);
    const after = express.raw({ type: "*/*", limit: "1mb" });
    const api = await startApi(t, count, { before: [], after, maxBodyBytes: 1000 });
    assert.equal((await api.send({ body: "x".repeat(1001) })).code, "body_too_large");
    assert.equal((await api.send({ method: "GET", body: "x".repeat(500_000) })).text, "500000");
    assert.equal((await api.send({ body: "x".repeat(1000) })).text, "1000");
  });

  it("meets limits and ceilings", async (t) => {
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

  it("does not run while the ledger is down, unless it may pass", async (t) => {
    const link = await startLink(t);
    link.cut();
    const client = newClient(t, link.url, { resendForMs: 0 });
    const api = await startApi(t, echo, { client, passWhenDown: ["GET"] });
    const { status, code, headers } = await api.send();
    assert.deepEqual([status, code, headers["retry-after"]], [503, "ledger_unavailable", "1"]);
    assert.equal((await api.send({ method: "GET" })).status, 503);
    assert.equal((await api.send({ method: "GET", ...withKey(undefined) })).status, 201);
    assert.deepEqual([api.runs, api.errors.length], [1, 3]);
  });

  it("is the same request to the gateway", async (t) => {
    const api = await startApi(t, echo, { before: [] });
    const { url } = await startGateway("--upstream", api.url, "--scope", "header:X-Api-Key");
    const key = Buffer.from('"clé"').toString("latin1");
    for (const bytes of [10, (4 << 20) - (128 << 10), (4 << 20) - (128 << 10) + 1]) {
      const request = {
        path: `/p%61y%7b/${bytes}?a=%41`,
        body: "x".repeat(bytes),
        ...withKey(key),
      };
      await api.send(request);
      // Express would have added its own header, had the gateway passed the request on.
      const { replayed, headers } = await api.send({ ...request, url });
      assert.deepEqual([replayed, headers["x-powered-by"]], [true, undefined]);
    }
    assert.equal(api.runs, 3);
  });
});
