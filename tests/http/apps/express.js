// The scenarios' application in Express. ../README.md has its contract.

import { createHash } from "node:crypto";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { Client } from "semel-client";
import { idempotency } from "semel-client/express";

const folder = process.argv[2];
const { port, hosts } = JSON.parse(readFileSync(join(folder, "app.json")));

async function waitForGo(script) {
  while (!existsSync(`${script}.go`)) await sleep(20);
}

/** Behind the gateway there is no attempt, so the costs go in a trailer. */
function stateCosts(response, costs) {
  const { attempt } = response.locals;
  if (attempt) for (const [name, amount] of costs) attempt.setCost(name, amount);
  else response.addTrailers(costs.map(([name, amount]) => ["Semel-Cost", `${name}=${amount}`]));
}

async function followScript(request, response) {
  if (request.path === "/ready") return response.end();
  const script = join(folder, request.get("X-Script"));
  const does = JSON.parse(readFileSync(`${script}.json`));
  const body = readFileSync(`${script}.body`);
  const received = await buffer(request);
  const sha256 = createHash("sha256").update(received).digest("hex");
  const attempt = response.locals.attempt?.number ?? Number(request.get("Semel-Attempt") ?? 0);
  appendFileSync(`${script}.runs`, `${JSON.stringify({ sha256, attempt })}\n`);
  if (does.waits) await waitForGo(script);

  const failure = new Error("the script says to fail");
  if (does.fails === "before") throw failure;
  response.status(does.status);
  for (const [name, value] of does.headers) response.append(name, value);
  if (does.chunks > 1 || does.fails === "midway") {
    const size = Math.ceil(body.length / does.chunks);
    const costs = Object.entries(does.costs);
    if (costs.length > 0 && !response.locals.attempt) response.set("Trailer", "Semel-Cost");
    try {
      for (let start = 0; start < body.length; start += size) {
        response.write(body.subarray(start, start + size));
        if (does.fails === "midway") throw failure;
        if (does.pauses) await waitForGo(script);
        // This lets a middleware act on each part before the response ends.
        if (costs.length > 0) await sleep(1);
      }
    } finally {
      stateCosts(response, costs);
    }
    response.end();
  } else {
    response.send(body);
  }
  if (does.fails === "after") throw failure;
}

const clients = {};

function protect({ ledger, attribute, cost, "client-timeout": timeout, ...flags }) {
  clients[ledger] ??= new Client(ledger, { resendForMs: 1000 });
  const options = {
    attributes: attribute,
    costs: cost,
    clientTimeoutMs: timeout && parseFloat(timeout) * 1000,
  };
  for (const [name, value] of Object.entries(flags)) {
    options[name.replace(/-(.)/g, (_, letter) => letter.toUpperCase())] = value;
  }
  return express().use(idempotency(clients[ledger], options), followScript);
}

const bare = express().use(followScript);
const apps = {};

createServer((request, response) => {
  const { host } = request.headers;
  apps[host] ??= hosts[host] ? protect(hosts[host]) : bare;
  apps[host](request, response);
}).listen(port, "127.0.0.1");
