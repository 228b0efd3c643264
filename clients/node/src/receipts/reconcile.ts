// Resolves the abandoned records that no client retries, and prunes old receipts.

import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Client, callLedger } from "../client.js";
import { LedgerError } from "../errors.js";
import { Admin, type ResolveRequestSchema } from "../generated/semel/v1/admin_pb.js";
import { ErrorReason, Ledger, State } from "../generated/semel/v1/ledger_pb.js";
import { toResponse } from "../messages.js";
import { type Database, isLockTimeout, isLostRace } from "./database.js";
import { find, LABEL, NO_KEY_ID, type Row, receiptOf, responseOf, type Use } from "./rows.js";
import { BAR, LIMIT_WAIT, PRUNE } from "./sql.js";

const DAY_MS = 86_400_000;
const MOVED_ON = [ErrorReason.WRONG_STATE, ErrorReason.NO_RECORD, ErrorReason.RESERVATION_LOST];

export interface ReconcileOptions {
  namespace?: string;
  /** A route, such as "POST /payouts". It vouches that every record there writes a receipt. */
  endpoint?: string;
}

export interface PruneOptions {
  /** Must be longer than any record stays abandoned, or its work could run again. Default: 31 days. */
  graceMs?: number;
  /** How many rows one transaction deletes. Default: 1,000. */
  piece?: number;
}

/** What became of each abandoned record, by its id. */
export interface Reconciled {
  committed: string[];
  freed: string[];
  /** The records that this pass could not resolve, each with the reason. */
  left: Record<string, string>;
}

export class Reconciler<Transaction> {
  readonly #result: Reconciled = { committed: [], freed: [], left: {} };

  constructor(
    private readonly database: Database<Transaction>,
    private readonly client: Client,
  ) {}

  async run(name: string, { namespace, endpoint }: ReconcileOptions): Promise<Reconciled> {
    if (endpoint?.trim() === "")
      throw new TypeError('an endpoint is a route, such as "POST /payouts"');
    const labels: Record<string, string> = endpoint ? {} : { [LABEL]: name };
    let pageToken = "";
    do {
      const request = { namespace, state: State.ABANDONED, endpoint, labels, pageToken };
      const page = await callLedger(this.client, (send) => send(Admin.method.listRecords, request));
      for (const { id, keyId, fingerprint, attempt, labels } of page.records) {
        // Such a replica also ignores the filters that keep other work's records out.
        if (!keyId) throw new Error(NO_KEY_ID);
        if ((labels[LABEL] ?? name) !== name) continue;
        await this.#reconcile({ record_id: id, key_id: keyId, fingerprint, attempt });
      }
      pageToken = page.nextPageToken;
    } while (pageToken);
    return this.#result;
  }

  async #reconcile(use: Use): Promise<void> {
    try {
      const receipt = await this.#findOrBar(use);
      await (receipt ? this.#commit(use, receipt) : this.#free(use));
    } catch (error) {
      if (isLockTimeout(error)) {
        this.#result.left[use.record_id] = "its transaction is still open";
      } else if (error instanceof LedgerError && MOVED_ON.includes(error.reason)) {
        this.#result.left[use.record_id] = "someone else has taken it up";
      } else {
        throw error;
      }
    }
  }

  /** Undefined means that the attempts so far have no receipt, and can never get one. */
  async #findOrBar(use: Use): Promise<Row | undefined> {
    const { database } = this;
    for (;;) {
      const receipt = receiptOf(use, await find(database, use));
      if (receipt) return receipt;
      try {
        const bars = await database.transact(async (transaction) => {
          await database.execute(LIMIT_WAIT, {}, transaction);
          return database.execute(BAR, use, transaction);
        });
        if (bars.length > 0) return undefined;
      } catch (error) {
        if (!isLostRace(error)) throw error;
      }
    }
  }

  async #commit(use: Use, receipt: Row): Promise<void> {
    const response = toResponse(responseOf(receipt));
    if (receipt.gives_back_claims) {
      // Only a Commit can give claims back.
      const { reservation } = await this.#resolve(use, { case: "takeOver", value: true });
      const commit = { token: reservation?.token, response, giveBackClaims: true };
      await callLedger(this.client, (send) => send(Ledger.method.commit, commit));
    } else {
      await this.#resolve(use, { case: "response", value: response });
    }
    this.#result.committed.push(use.record_id);
  }

  async #free(use: Use): Promise<void> {
    const id = use.record_id;
    // The record is read again, since its attempt may have gone on until it was barred.
    const { record } = await callLedger(this.client, (send) =>
      send(Ledger.method.get, { record: { case: "recordId", value: id } }),
    );
    if (record?.checkpoint) {
      this.#result.left[id] = "its checkpoint says that work was done outside the database";
    } else {
      await this.#resolve(use, { case: "noEffect", value: true });
      this.#result.freed.push(id);
    }
  }

  #resolve(use: Use, verdict: MessageInitShape<typeof ResolveRequestSchema>["verdict"]) {
    const request = { recordId: use.record_id, attempt: use.attempt, verdict };
    return callLedger(this.client, (send) => send(Admin.method.resolve, request));
  }
}

export async function prune<Transaction>(
  database: Database<Transaction>,
  { graceMs = 31 * DAY_MS, piece = 1000 }: PruneOptions,
): Promise<number> {
  if (!(graceMs >= 0 && piece >= 1)) {
    throw new RangeError("the grace cannot be negative, and a piece is at least one row");
  }
  for (let total = 0; ; ) {
    const { length } = await database.execute(PRUNE, { grace: graceMs / 1000, piece });
    total += length;
    if (length < piece) return total;
  }
}
