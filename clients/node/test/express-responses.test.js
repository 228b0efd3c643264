import assert from "node:assert/strict";
import { once } from "node:events";
import { Readable } from "node:stream";
import { describe, it } from "node:test";
import { gunzipSync } from "node:zlib";
import compression from "compression";
import express from "express";
import express4 from "express4";
import { State } from "semel-client/proto";
import { startApi } from "./api.js";
import { latch, ledger, newClient, recordOf, startLink, until } from "./support.js";

const retryOf = (api) => api.send().then(({ code, replayed }) => code ?? (replayed && "replay"));
const waiting = { reserve: () => ({ waitMs: 60_000 }) };

describe("a response", { concurrency: true }, () => {
  it("that is an exception abandons the attempt, which can be resumed", async (t) => {
    const handler = async (_, response) => {
      const { attempt } = response.locals;
      if (attempt.resumeFrom) return response.send(attempt.resumeFrom.data);
      await attempt.checkpoint(1, "debited");
      throw new Error("the bank is down");
    };
    const api = await startApi(t, handler, { reserve: () => ({ resume: true }) });
    assert.equal((await api.send()).status, 500);
    assert.match(api.errors[0].message, /abandoned: status 500/);
    assert.equal((await recordOf(api)).releaseReason, "status 500");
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

  for (const [version, framework] of Object.entries({ 4: express4, 5: express })) {
    it(`reaches its client when the handler then throws, in Express ${version}`, async (t) => {
      const handler = (_, response) => {
        response.status(201).json("paid");
        throw new Error("afterwards");
      };
      const api = await startApi(t, handler, { framework });
      const { status, text } = await api.send();
      assert.deepEqual([status, text, await retryOf(api)], [201, '"paid"', "replay"]);
    });
  }

  it("that an error handler ends halfway abandons the attempt", async (t) => {
    const fails = (_, response) => {
      response.write("part");
      throw new Error("halfway");
    };
    const endsIt = (_error, _request, response, _next) => response.status(500).end();
    const api = await startApi(t, undefined, { after: [fails, endsIt] });
    assert.equal((await api.send()).text, "part");
    assert.equal(await retryOf(api), "idempotency_unresolved");
  });

  it("that never ends after a hang-up abandons the attempt", async (t) => {
    const hangUp = new AbortController();
    const api = await startApi(t, () => hangUp.abort(), { ...waiting, graceMs: 100 });
    await assert.rejects(api.send({ signal: hangUp.signal }));
    assert.equal(await retryOf(api), "idempotency_unresolved");
  });

  it("is seen by a function around the handlers", async (t) => {
    const [statuses, endings] = [[429, 201], []];
    const around = async (attempt, handle) => {
      try {
        const response = await handle();
        endings.push(`${attempt.number} ${response.body}`);
        return response;
      } catch (error) {
        endings.push("rolled back");
        throw error;
      }
    };
    const api = await startApi(t, (_, response) => response.sendStatus(statuses.shift()), {
      around,
    });
    assert.deepEqual([(await api.send()).status, (await api.send()).status], [429, 201]);
    assert.deepEqual([await retryOf(api), ...endings], ["replay", "rolled back", "1 Created"]);
  });

  it("can come from that function, in place of the handlers", async (t) => {
    const api = await startApi(t, assert.fail, { around: () => ({ status: 201, body: "found" }) });
    assert.deepEqual(
      [(await api.send()).text, await retryOf(api), api.runs],
      ["found", "replay", 0],
    );
  });

  it("is not sent when that function fails", async (t) => {
    const around = async (_, handle) => {
      await handle();
      throw new Error("the transaction could not be committed");
    };
    const api = await startApi(t, (_, response) => response.send("paid"), { around, ...waiting });
    await assert.rejects(api.send(), { code: "ECONNRESET" });
    assert.equal(await retryOf(api), "idempotency_unresolved");
  });

  it("is sent while the ledger is down, and committed when it is back", async (t) => {
    const link = await startLink(t);
    const handler = (_, response) => link.cut() ?? response.send("paid");
    const api = await startApi(t, handler, { client: newClient(t, link.url), ...waiting });
    assert.equal((await api.send()).text, "paid");
    assert.notEqual((await recordOf(api)).state, State.COMMITTED);
    link.mend();
    await until(async () => (await recordOf(api)).state === State.COMMITTED);
    assert.equal(await retryOf(api), "replay");
  });
});
