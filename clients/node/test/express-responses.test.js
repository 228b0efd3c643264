import assert from "node:assert/strict";
import { once } from "node:events";
import { Readable } from "node:stream";
import { describe, it } from "node:test";
import { gunzipSync } from "node:zlib";
import compression from "compression";
import { idempotency } from "semel-client/express";
import { startApi } from "./api.js";
import { latch, ledger, newClient, recordOf, startLink, until } from "./support.js";

const retryOf = (api) => api.send().then(({ code, replayed }) => code ?? (replayed && "replay"));
const waiting = { reserve: () => ({ waitMs: 60_000 }) };

describe("a response", { concurrency: true }, () => {
  for (const [retry, statuses] of [
    ["replay", [200, 204, 302, 402, 404]],
    [false, [401, 403, 408, 425, 429, 503]],
    ["idempotency_unresolved", [500, 502]],
  ]) {
    it(`of ${statuses} leads to ${retry || "a new run"}`, async (t) => {
      for (const status of statuses) {
        const api = await startApi(t, (_, response) => response.sendStatus(status));
        assert.equal((await api.send()).status, status);
        assert.equal(await retryOf(api), retry);
        assert.equal(api.runs, retry ? 1 : 2);
      }
    });
  }

  it("is always committed when it is a success", () => {
    assert.throws(() => idempotency(ledger, { scope: () => "a", freeStatuses: [200] }), RangeError);
  });

  it("that is an exception abandons the attempt, which can be resumed", async (t) => {
    const handler = async (_, response) => {
      const { attempt } = response.locals;
      if (attempt.resumeFrom) return response.send(attempt.resumeFrom.data);
      await attempt.checkpoint(1, "debited");
      throw new Error("the bank is down");
    };
    const api = await startApi(t, handler, { reserve: () => ({ resume: true }) });
    assert.equal((await api.send()).status, 500);
    assert.match(api.errors[0].message, /abandoned, as its handler answered 500/);
    assert.equal((await api.send()).text, "debited");
  });

  it("replays without cookies, and with earlier middleware's fresh headers", async (t) => {
    let requests = 0;
    const before = (_, response, next) => response.set("Request-Id", ++requests) && next();
    const handler = (_, response) => {
      response.writeHead(201, "Paid", { Link: ["a", "b"], Payee: "Zoë", "Set-Cookie": "s=1" });
      response.write("ff", "hex", () => response.end(Buffer.of(0)).end());
    };
    const api = await startApi(t, handler, { before });
    const [first, replay] = [await api.send(), await api.send()];
    for (const { status, headers, bytes } of [first, replay]) {
      assert.deepEqual([status, headers.link, headers.payee], [201, "a, b", "Zoë"]);
      assert.deepEqual(bytes, Buffer.of(255, 0));
    }
    assert.deepEqual(
      [first.headers["set-cookie"], replay.headers["set-cookie"]],
      [["s=1"], undefined],
    );
    assert.equal(replay.headers["request-id"], "2");
  });

  for (const place of ["before", "after"]) {
    it(`replays with compression ${place} the middleware`, async (t) => {
      const text = "paid ".repeat(1000);
      const api = await startApi(t, (_, response) => response.send(text), {
        [place]: compression(),
      });
      for (const isReplay of [false, true]) {
        const { bytes, replayed } = await api.send({ headers: { "Accept-Encoding": "gzip" } });
        assert.deepEqual([`${gunzipSync(bytes)}`, replayed], [text, isReplay]);
      }
    });
  }

  it("from another kind of client cannot break the framing", async (t) => {
    const api = await startApi(t, assert.fail);
    const request = { scope: api.scope, key: api.key, method: "POST", path: "/payouts" };
    const headers = { "Content-Length": "999", Split: "a\r\nb: c", "a b": "c", Price: "5 €" };
    await ledger.once({ ...request, body: "{}" }, () => ({ headers, body: "paid" }));
    const replay = await api.send();
    assert.deepEqual([replay.status, replay.text, replay.headers.split], [200, "paid", undefined]);
    assert.equal(`${Buffer.from(replay.headers.price, "latin1")}`, "5 €");
  });

  it("too large to keep passes whole, and completes its key", async (t) => {
    const chunks = Array(3000).fill(Buffer.alloc(1000, "x"));
    for (const handler of [
      (_, response) => Readable.from(chunks).pipe(response),
      (_, response) => response.send(Buffer.concat(chunks)),
    ]) {
      const api = await startApi(t, handler);
      assert.equal((await api.send()).bytes.length, 3e6);
      assert.equal(await retryOf(api), "idempotency_response_not_kept");
    }
  });

  it("is committed after the client has hung up", async (t) => {
    const hangUp = new AbortController();
    const handler = async (_, response) => {
      hangUp.abort();
      await once(response, "close");
      response.send("paid");
    };
    const api = await startApi(t, handler, waiting);
    await assert.rejects(api.send({ signal: hangUp.signal }));
    assert.deepEqual([(await api.send()).text, api.runs], ["paid", 1]);
  });

  it("is not begun for a client that hung up during the Reserve", async (t) => {
    const [hangUp, refused] = [new AbortController(), latch()];
    const client = { once: (...args) => ledger.once(...args).finally(refused.open) };
    const reserve = async (_, response) => {
      if (hangUp.signal.aborted) return {};
      hangUp.abort();
      await once(response, "close");
      return {};
    };
    const api = await startApi(t, (_, response) => response.send("paid"), { client, reserve });
    await assert.rejects(api.send({ signal: hangUp.signal }));
    await refused;
    assert.equal(api.runs, 0);
    assert.deepEqual([(await api.send()).text, api.runs], ["paid", 1]);
  });

  it("that breaks off abandons the attempt", async (t) => {
    const handler = (_, response) => {
      response.write("pa");
      throw new Error("halfway");
    };
    const api = await startApi(t, handler, { ...waiting, graceMs: 100 });
    await assert.rejects(api.send());
    assert.equal(await retryOf(api), "idempotency_unresolved");
  });

  it("is sent while the ledger is down, and committed when it is back", async (t) => {
    const link = await startLink(t);
    const handler = (_, response) => link.cut() ?? response.send("paid");
    const api = await startApi(t, handler, { client: newClient(t, link.url), ...waiting });
    assert.equal((await api.send()).text, "paid");
    assert.notEqual((await recordOf(api)).state, "committed");
    link.mend();
    await until(async () => (await recordOf(api)).state === "committed");
    assert.equal(await retryOf(api), "replay");
  });
});
