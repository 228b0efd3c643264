// Reserve, and clearing up after one whose reply never came.

import { create, toBinary } from "@bufbuild/protobuf";
import { DurationSchema, durationMs } from "@bufbuild/protobuf/wkt";
import { isPassing, LedgerError, NotReservedError } from "./errors.js";
import {
  Ledger,
  type ReserveRequest,
  ReserveRequestSchema,
  type ReserveResponse,
  State,
} from "./generated/semel/v1/ledger_pb.js";
import { Hold } from "./hold.js";
import type { Connection } from "./replicas.js";

/** The longest wait that a policy can set. */
const MAX_WAIT_MS = 60_000;

/** What the requests that wait to be withdrawn may add up to, and the least that one counts for. */
const WITHDRAWAL_BYTES = 16 << 20;
const MIN_WITHDRAWAL_BYTES = 16 << 10;

interface Reserved {
  reply: ReserveResponse;
  /** Set on ACQUIRED, and already being extended. */
  hold: Hold | undefined;
}

export class Reserver {
  readonly #connection: Connection;
  #withdrawalRoom = WITHDRAWAL_BYTES;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  async reserve(request: ReserveRequest): Promise<Reserved> {
    try {
      return await this.#send(request, this.#connection.resendForMs);
    } catch (error) {
      if (isPassing(error)) this.#withdrawLater(request);
      if (!(error instanceof LedgerError)) throw error;
      throw new NotReservedError(error.message, error.code, error.reason, error.retryAfterMs);
    }
  }

  #send(request: ReserveRequest, resendForMs: number): Promise<Reserved> {
    const waitMs = request.wait ? Math.max(durationMs(request.wait), 0) : MAX_WAIT_MS;
    return this.#connection.replicas.resend(resendForMs, async (send) => {
      const sentAt = performance.now();
      const reply = await send(Ledger.method.reserve, request, waitMs);
      const { reservation } = reply;
      const hold = reservation && new Hold(this.#connection, reservation, request.hold, sentAt);
      return { reply, hold };
    });
  }

  /**
   * A Reserve that failed may still have applied, and its key would then be abandoned although no
   * work ran. This frees such a key once the ledger is back, as far as memory allows.
   */
  #withdrawLater(request: ReserveRequest): void {
    const bytes = Math.max(toBinary(ReserveRequestSchema, request).length, MIN_WITHDRAWAL_BYTES);
    if (!request.key?.value || bytes > this.#withdrawalRoom) return;
    this.#withdrawalRoom -= bytes;
    this.#withdraw(request)
      .catch(() => {})
      .finally(() => {
        this.#withdrawalRoom += bytes;
      });
  }

  async #withdraw(request: ReserveRequest): Promise<void> {
    const { replicas, commitForMs } = this.#connection;
    const { record } = await replicas.resend(commitForMs, (send) =>
      send(Ledger.method.get, { record: { case: "key", value: request.key ?? {} } }),
    );
    if (record?.state === State.COMMITTED) return;
    // Only the `attemptId` can win this record back: the call takes nothing over.
    const again = { ...request, wait: create(DurationSchema), resume: false, cost: 0n };
    const { hold } = await this.#send(again, commitForMs);
    await hold?.release(true);
  }
}
