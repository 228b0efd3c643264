// A Reserve that failed may still have applied, and its key would then be abandoned although no
// work ran. Such keys are freed once the ledger is back, as far as memory allows.

import { setTimeout as sleep } from "node:timers/promises";
import { create, toBinary } from "@bufbuild/protobuf";
import { DurationSchema } from "@bufbuild/protobuf/wkt";
import { nothingFor } from "./costs.js";
import { isNotFinal, isPassingOrLockedOut } from "./errors.js";
import {
  Ledger,
  type ReserveRequest,
  ReserveRequestSchema,
  State,
} from "./generated/semel/v1/ledger_pb.js";
import { Places } from "./places.js";
import type { Connection, Send } from "./replicas.js";

/** What the requests that wait to be withdrawn may add up to, and the least that one counts for. */
const MAX_BYTES = 64 << 20;
const MIN_REQUEST_BYTES = 4 << 10;

/** More at once would overload a ledger that has just come back. */
const MAX_AT_ONCE = 32;

/** How long a client that is closing waits for the next withdrawal to end. */
const DRAIN_PATIENCE_MS = 2000;

export class Withdrawals {
  readonly #places = new Places(MAX_AT_ONCE);
  readonly #underWay = new Set<Promise<void>>();
  #room = MAX_BYTES;

  constructor(private readonly connection: Connection) {}

  add(request: ReserveRequest): void {
    const bytes = Math.max(toBinary(ReserveRequestSchema, request).length, MIN_REQUEST_BYTES);
    if (!request.key?.value || bytes > this.#room) return;
    this.#room -= bytes;
    const giveUpAt = performance.now() + this.connection.commitForMs;
    const withdrawal = this.#places
      .run(() => this.#withdraw(request, giveUpAt))
      // It fails where the key has no record, and otherwise leaves the hold to lapse.
      .catch(() => {})
      .finally(() => {
        this.#room += bytes;
        this.#underWay.delete(withdrawal);
      });
    this.#underWay.add(withdrawal);
  }

  /** Waits for as long as withdrawals keep ending, which they do not while the ledger is down. */
  async drain(): Promise<void> {
    for (let before = Infinity; this.#underWay.size > 0 && this.#underWay.size < before; ) {
      before = this.#underWay.size;
      const patience = sleep(DRAIN_PATIENCE_MS, undefined, { ref: false });
      await Promise.race([Promise.all(this.#underWay), patience]);
    }
  }

  async #withdraw(request: ReserveRequest, giveUpAt: number): Promise<void> {
    const resend = <Reply>(call: (send: Send) => Promise<Reply>, isResent = isPassingOrLockedOut) =>
      this.connection.replicas.resend(giveUpAt - performance.now(), call, isResent);
    const { record } = await resend((send) =>
      send(Ledger.method.get, { record: { case: "key", value: request.key ?? {} } }),
    );
    if (record?.state === State.COMMITTED) return;
    // Only the `attemptId` can win this record back: the call takes nothing over.
    const again = { ...request, wait: create(DurationSchema), resume: false, cost: 0n };
    const { reservation } = await resend((send) => send(Ledger.method.reserve, again));
    if (!reservation) return;
    const release = { token: reservation.token, noEffect: true, costs: nothingFor(request.costs) };
    await resend((send) => send(Ledger.method.release, release), isNotFinal);
  }
}
