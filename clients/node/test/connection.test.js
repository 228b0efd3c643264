import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { it } from "node:test";
import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { ErrorReason, Outcome } from "semel-client";
import { fresh, ledger, neverRuns, newClient, recordOf, startReplica, until } from "./support.js";

const run = (program, args) => execFileSync(program, args, { encoding: "utf8", stdio: "pipe" });

function certify(name, ...args) {
  const request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(" ");
  const files = ["-keyout", `${name}.key`, "-out", `${name}.pem`];
  run("openssl", [...request, "-subj", `/CN=${name}`, ...files, ...args]);
  return { cert: readFileSync(`${name}.pem`, "utf8"), key: readFileSync(`${name}.key`) };
}

const newToken = () => JSON.parse(run(process.env.SEMEL_BINARY, ["token", "shop", "--json"]));

it("sends its token", async (t) => {
  const { token, entry } = newToken();
  writeFileSync("clients.toml", entry);
  const { url } = await startReplica("--clients", "clients.toml");
  assert.ok((await newClient(t, url, { token: `${token}\r\n` }).admit(fresh())).admitted);
  await assert.rejects(newClient(t, url).once(fresh(), neverRuns), {
    reason: ErrorReason.BAD_CREDENTIALS,
  });
});

it("keeps trying a Commit through a botched rotation", async (t) => {
  const { token, entry } = newToken();
  writeFileSync("rotated.toml", entry);
  const client = newClient(t, (await startReplica("--clients", "rotated.toml")).url, { token });
  const botchARotation = async () => {
    writeFileSync("rotated.toml", newToken().entry);
    const tryAdmit = () => client.admit(fresh()).catch((error) => error);
    await until(async () => (await tryAdmit()).reason === ErrorReason.BAD_CREDENTIALS);
    // The replica takes half a second or more to apply this, so it refuses the next call.
    writeFileSync("rotated.toml", entry);
  };

  const [alone, batched] = [fresh(), fresh()];
  await client.once(alone, botchARotation);
  const [held] = await client.batch([{ reserve: batched }]);
  await botchARotation();
  await client.batch([{ commit: { token: held.value.reservation.token } }]);
  for (const request of [alone, batched]) {
    assert.equal((await client.once(request, neverRuns)).outcome, Outcome.REPLAYED);
  }
});

it("checks the ledger's certificate, and shows its own", async (t) => {
  const ca = certify("ca").cert;
  const leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"];
  certify("ledger", ...leaf, "-addext", "subjectAltName=DNS:localhost");
  const own = certify("shop", ...leaf);
  const flags = "--tls-cert ledger.pem --tls-key ledger.key --tls-client-ca ca.pem".split(" ");
  const url = `https://localhost:${(await startReplica(...flags)).port}`;

  const answer = await newClient(t, url, { tls: { ca, ...own } }).once(fresh(), () => {});
  assert.equal(answer.outcome, Outcome.ACQUIRED);
  for (const tls of [own, { ca }]) {
    const refused = newClient(t, url, { tls, resendForMs: 0 }).admit(fresh());
    await assert.rejects(refused, { name: "LedgerError" });
  }
});

it("carries the active trace to the ledger", async () => {
  const provider = new NodeTracerProvider();
  provider.register();
  const request = fresh();
  const traceId = await provider.getTracer("test").startActiveSpan("payout", async (span) => {
    await ledger.once(request, () => {});
    return span.spanContext().traceId;
  });
  assert.equal((await recordOf(request)).traceId, traceId);
});
