import assert from "node:assert/strict";
import { it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, Outcome } from "semel-client";
import { fresh, neverRuns, newClient, replica } from "./support.js";

const AT_ONCE = 5000;
/** More calls than a replica takes at once on one connection. */
const DUPLICATES = 2200;

it("in a burst, what ran replays and what was refused can run", async (t) => {
  const requests = Array.from({ length: AT_ONCE }, () => fresh());
  const runs = requests.map(() => 0);
  const sendAll = (client) =>
    requests.map((request, number) =>
      client.once(request, async () => {
        runs[number]++;
        await sleep(500);
        return { body: request.key };
      }),
    );

  const client = new Client(replica.url);
  for (const { reason } of await Promise.allSettled(sendAll(client))) {
    if (reason) assert.equal(reason.name, "NotReservedError", reason);
  }
  await client.close();

  const retries = await Promise.all(sendAll(newClient(t, replica.url, { resendForMs: 60_000 })));
  for (const [number, { response }] of retries.entries()) {
    assert.deepEqual([`${response.body}`, runs[number]], [requests[number].key, 1]);
  }
});

it("duplicates that wait do not keep out the Commit", async (t) => {
  // The Commit has hardly a second chance, so it fails if it queues behind the duplicates.
  const client = newClient(t, replica.url, { resendForMs: 60_000, commitForMs: 0 });
  const request = fresh({ waitMs: 60_000 });
  let duplicates;
  await client.once(request, async () => {
    duplicates = Array.from({ length: DUPLICATES }, () => client.once(request, neverRuns));
    await sleep(2000);
  });
  for (const { outcome } of await Promise.all(duplicates)) assert.equal(outcome, Outcome.REPLAYED);
});
