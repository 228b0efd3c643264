// The README's programs as written, with the package as it is installed.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { it } from "node:test";
import { promisify } from "node:util";
import { replica } from "./support.js";

const readme = readFileSync("node_modules/semel-client/README.md", "utf8");

/** Runs the README's first program that has this text, and gives the lines that it prints. */
async function run(text, change = (program) => program) {
  const programs = [...readme.matchAll(/```ts\n(.*?)```/gs)].map(([, program]) => program);
  const program = programs.find((one) => one.includes(text));
  const source = change(program.replace("http://127.0.0.1:50051", replica.url));
  const args = ["--input-type=module", "--eval", source];
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 60_000 });
  return stdout.trimEnd().split("\n");
}

it("runs work once", async () => {
  const [debiting, ...answers] = [...(await run("ledger.once(")), ...(await run("ledger.once("))];
  assert.match(debiting, /^debiting/);
  assert.deepEqual(answers, ["ACQUIRED 201 paid", "REPLAYED 201 paid"]);
});

it("protects an Express route", async () => {
  const postTwice = `
    const server = app.listen(0, "127.0.0.1", async () => {
      const url = "http://127.0.0.1:" + server.address().port + "/payouts";
      const headers = { "X-Api-Key": "a", "Idempotency-Key": "b", "Content-Type": "application/json" };
      for (const _ of "12") {
        const response = await fetch(url, { method: "POST", headers, body: '{"to":"Zoë"}' });
        console.log(response.status, await response.text());
      }
      process.exit();
    });`;
  const [first, again] = await run("app.listen(", (it) =>
    it.replace("app.listen(3000);", postTwice),
  );
  assert.match(first, /^201 .*Zoë/);
  assert.equal(again, first);
});
