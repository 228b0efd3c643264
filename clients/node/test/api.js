// An Express application behind the middleware, and a client that sends exactly what it is given.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { buffer } from "node:stream/consumers";
import express from "express";
import { idempotency, keepBody } from "semel-client/express";
import { ledger } from "./support.js";

export async function startApi(t, handler, settings = {}) {
  const { framework = express, client = ledger, before, after = [], ...options } = settings;
  const api = { scope: randomUUID(), key: "key-1", runs: 0, errors: [] };
  const server = framework()
    .set("env", "test")
    .use(
      "/",
      before ?? framework.json({ verify: keepBody }),
      idempotency(client, {
        scope: (request) => request.get("X-Api-Key"),
        onError: (error) => api.errors.push(error),
        ...options,
      }),
      after,
      (request, response) => {
        api.runs++;
        return handler(request, response);
      },
    )
    .listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());

  api.url = `http://127.0.0.1:${server.address().port}`;
  api.send = ({ url = api.url, path = "/payouts", body = "{}", headers, ...rest } = {}) => {
    const all = Object.entries({
      "X-Api-Key": api.scope,
      "Idempotency-Key": api.key,
      "Content-Type": "application/json",
      "Content-Length": headers?.["Transfer-Encoding"] ? undefined : Buffer.byteLength(body),
      ...headers,
    });
    const present = Object.fromEntries(all.filter(([, value]) => value !== undefined));
    return new Promise((resolve, reject) => {
      httpRequest(url, { method: "POST", path, headers: present, agent: false, ...rest })
        .on("response", (response) => read(response).then(resolve, reject))
        .on("error", reject)
        .end(Buffer.from(body));
    });
  };
  return api;
}

async function read(response) {
  const { statusCode: status, headers } = response;
  const bytes = await buffer(response);
  const text = bytes.toString();
  const code = /"code":"(\w+)"/.exec(text)?.[1];
  return { status, headers, bytes, text, code, replayed: "idempotent-replayed" in headers };
}
