// Real etcd and replicas on loopback, and a link that can fail between a client and a replica.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, ErrorReason } from "semel-client";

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
        resolve({ port, url: `http://127.0.0.1:${port}` });
      });
    }
  });
}

const etcd = await start(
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

const listen = ["--listen", ANY_PORT, "--ops-listen", ANY_PORT];
export const replica = await start(
  process.env.SEMEL_BINARY,
  ["serve", ...listen, "--etcd", etcd.url, "--policy", "policy.toml"],
  /for gRPC/,
);
export const ledger = new Client(replica.url);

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
  const server = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(replica.port, "127.0.0.1");
    near.pipe(far).pipe(near);
    for (const socket of [near, far]) {
      sockets.add(socket);
      socket.on("error", () => {}).on("close", () => [near.destroy(), far.destroy()]);
    }
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  t.after(() => server.close());
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    cut() {
      isCut = true;
      for (const socket of sockets) socket.destroy();
    },
    mend() {
      isCut = false;
    },
  };
}

/** A request's record, or undefined. */
export function recordOf({ scope, key }) {
  return ledger.get({ scope, key, method: "POST", path: "/payouts" }).catch((error) => {
    if (error.reason !== ErrorReason.NO_RECORD) throw error;
  });
}
