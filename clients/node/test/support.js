// Real etcd and replicas on loopback, and a link that can fail between a client and a replica.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { Client } from "semel-client";
import { GetRequestSchema, GetResponseSchema } from "semel-client/proto";

const ANY_PORT = "127.0.0.1:0";
const children = [];
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
});

/** Starts a program, and waits for the line that names its address. */
function start(program, args, announcement) {
  const child = spawn(program, args);
  children.push(child);
  return new Promise((resolve, reject) => {
    const lines = [];
    child.on("error", reject);
    child.on("close", () => reject(new Error(`${program} ended:\n${lines.join("\n")}`)));
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        lines.push(line);
        const port = announcement.test(line) && /127\.0\.0\.1:(\d+)/.exec(line)?.[1];
        if (!port) return;
        for (const handle of [child, child.stdout, child.stderr]) handle.unref();
        resolve({ port, url: `http://127.0.0.1:${port}`, signal: (name) => child.kill(name) });
      });
    }
  });
}

export const etcd = await start(
  process.env.SEMEL_TEST_ETCD ?? "etcd",
  [
    `--data-dir=${mkdtempSync("etcd-")}`,
    `--listen-peer-urls=http://${ANY_PORT}`,
    `--listen-client-urls=http://${ANY_PORT}`,
    `--advertise-client-urls=http://${ANY_PORT}`,
    "--enable-grpc-gateway=false",
  ],
  /serving (insecure )?client/,
);

function semel(command, args, announcement) {
  const listen = ["--listen", ANY_PORT, "--ops-listen", ANY_PORT];
  return start(process.env.SEMEL_BINARY, [command, ...listen, ...args], announcement);
}

export function startReplica(...args) {
  return semel("serve", ["--etcd", etcd.url, "--policy", "policy.toml", ...args], /for gRPC/);
}

export const replica = await startReplica();
export const ledger = new Client(replica.url);
const direct = new grpc.Client(`127.0.0.1:${replica.port}`, grpc.credentials.createInsecure(), {
  "grpc.enable_http_proxy": 0,
});

export function newClient(t, urls, options) {
  const client = new Client(urls, options);
  t.after(() => client.close());
  return client;
}

/** A request that no other test has made. */
export function fresh(fields) {
  return { scope: randomUUID(), key: randomUUID(), method: "POST", path: "/payouts", ...fields };
}

export function neverRuns() {
  throw new Error("the work ran");
}

/** A promise with its own `resolve`. */
export function latch() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return Object.assign(opened, { open });
}

export async function until(condition) {
  const deadline = performance.now() + 60_000;
  while (!(await condition())) {
    if (performance.now() > deadline) throw new Error(`never came true: ${condition}`);
    await sleep(50);
  }
}

/** A TCP relay to the replica. */
export async function startLink(t) {
  const sockets = new Set();
  let isCut = false;
  let losesReplies = false;
  const server = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(replica.port, "127.0.0.1");
    near.pipe(far);
    far.on("data", (data) => losesReplies || near.write(data));
    for (const socket of [near, far]) {
      sockets.add(socket);
      socket.on("error", () => {}).on("close", () => [near.destroy(), far.destroy()]);
    }
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  t.after(() => server.close());
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    loseReplies() {
      losesReplies = true;
    },
    cut() {
      isCut = true;
      for (const socket of sockets) socket.destroy();
    },
    mend() {
      isCut = losesReplies = false;
    },
  };
}

/** A gRPC relay to the replica, which fails one method with each of the codes in turn. */
export async function startRefuser(t, refused, codes) {
  const asIs = (bytes) => bytes;
  const server = new grpc.Server();
  for (const method of ["Reserve", "Extend", "Commit"]) {
    const path = `/semel.v1.Ledger/${method}`;
    const relay = ({ request }, answer) => {
      if (method === refused && codes.length > 0) answer({ code: codes.shift() });
      else direct.makeUnaryRequest(path, asIs, asIs, request, answer);
    };
    server.register(path, relay, asIs, asIs, "unary");
  }
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind(ANY_PORT, grpc.ServerCredentials.createInsecure());
  t.after(() => server.forceShutdown());
  return `http://127.0.0.1:${port}`;
}

/** A request's record, or undefined. */
export async function recordOf({ scope, key }) {
  const found = await promisify(direct.makeUnaryRequest.bind(direct))(
    "/semel.v1.Ledger/Get",
    (request) => Buffer.from(toBinary(GetRequestSchema, create(GetRequestSchema, request))),
    (reply) => fromBinary(GetResponseSchema, reply),
    { record: { case: "key", value: { scope, value: key, method: "POST", path: "/payouts" } } },
  ).catch((error) => {
    if (error.code !== grpc.status.NOT_FOUND) throw error;
  });
  return found?.record;
}
