// Keeps a key, or the places of work without a key, held until the work has ended.

import { setTimeout as sleep } from "node:timers/promises";
import { type Duration, durationMs } from "@bufbuild/protobuf/wkt";
import { status } from "@grpc/grpc-js";
import { nothingFor } from "./costs.js";
import { isNotFinal, LedgerError } from "./errors.js";
import { Ledger, type Reservation, type ReserveRequest } from "./generated/semel/v1/ledger_pb.js";
import { type Response, toResponse } from "./messages.js";
import type { Connection, Send } from "./replicas.js";

const MIN_EXTEND_INTERVAL_MS = 100;
const PAUSE_AFTER_FAILURE_MS = 1000;

/** What a reply gives the work: a reservation, or else a ticket, with a hold if it has a place. */
interface Granted {
  reservation?: Reservation | undefined;
  ticket: string;
  hold?: Duration | undefined;
}

type Asked = Pick<ReserveRequest, "hold" | "costs">;

/** Without a reservation or a place it holds nothing, and cannot be lost. */
export class Hold {
  readonly reservation: Reservation | undefined;
  readonly ticket: string;
  /** Whether work without a key has a place under a limit on concurrency. */
  readonly hasPlace: boolean;
  readonly trueCosts = new Map<string, bigint>();
  readonly #connection: Connection;
  readonly #asked: Asked;
  readonly #lost = new AbortController();
  readonly #finished = new AbortController();
  /** Until when the key or place is surely held, by this process's monotonic clock. */
  #heldUntil = 0;
  #lapse: NodeJS.Timeout | undefined;
  #isWorking = true;

  constructor(connection: Connection, granted: Granted, asked: Asked, sentAt: number) {
    this.reservation = granted.reservation;
    this.ticket = granted.ticket;
    this.hasPlace = granted.hold !== undefined;
    this.#connection = connection;
    this.#asked = { hold: asked.hold, costs: asked.costs };
    if (!this.reservation && !this.hasPlace) {
      this.#heldUntil = Infinity;
      return;
    }
    this.#heldFor(this.reservation?.hold ?? granted.hold, sentAt);
    // It ends by rejecting, when the attempt is finished.
    this.#keepExtending().catch(() => {});
  }

  get signal(): AbortSignal {
    // Work that has blocked the event loop gets here before the timer does.
    if (performance.now() >= this.#heldUntil) this.#runOut();
    return this.#lost.signal;
  }

  /** For work that never began. */
  chargeNothing(): void {
    for (const [name, amount] of Object.entries(nothingFor(this.#asked.costs))) {
      this.trueCosts.set(name, amount);
    }
  }

  async extend(checkpoint?: { step: number; data: Uint8Array }): Promise<void> {
    if (checkpoint && !this.reservation) return;
    const { replicas, resendForMs } = this.#connection;
    const request = {
      token: this.reservation?.token,
      ticket: this.ticket,
      hold: this.#asked.hold,
      checkpoint,
    };
    try {
      await replicas.resend(resendForMs, async (send) => {
        const sentAt = performance.now();
        this.#heldFor((await send(Ledger.method.extend, request)).hold, sentAt);
      });
    } catch (error) {
      if (isOver(error)) this.#lose(error);
      throw error;
    }
  }

  /** Tried even when the hold has lapsed: the ledger accepts it unless the key was taken over. */
  commit(response: Response, giveBackClaims: boolean): Promise<void> {
    if (!this.reservation) return this.#settle();
    const { token } = this.reservation;
    const costs = Object.fromEntries(this.trueCosts);
    return this.#finish((send) =>
      send(Ledger.method.commit, { token, response: toResponse(response), giveBackClaims, costs }),
    );
  }

  release(noEffect: boolean, reason: string): Promise<void> {
    if (!this.reservation) return this.#settle();
    const { token } = this.reservation;
    const costs = Object.fromEntries(this.trueCosts);
    // Parts of the work may still be running, as after a rejected Promise.all.
    this.#lose(new Error("the attempt was released"));
    return this.#finish((send) => send(Ledger.method.release, { token, noEffect, reason, costs }));
  }

  async #settle(): Promise<void> {
    const { ticket, hasPlace, trueCosts } = this;
    if (!ticket || (!hasPlace && trueCosts.size === 0)) return;
    const costs = Object.fromEntries(trueCosts);
    // If Settle fails, the estimates stand and the place lapses with the hold.
    await this.#finish((send) => send(Ledger.method.settle, { ticket, costs })).catch((error) =>
      process.emitWarning(`work without a key could not be settled: ${error}`, "SemelWarning"),
    );
  }

  async #finish(call: (send: Send) => Promise<unknown>): Promise<void> {
    this.#isWorking = false;
    clearTimeout(this.#lapse);
    try {
      const { replicas, commitForMs } = this.#connection;
      await replicas.resend(commitForMs, call, isNotFinal);
    } finally {
      this.#finished.abort();
    }
  }

  /** Extends with two thirds of the hold left, and goes on after a lapse, which Extend can undo. */
  async #keepExtending(): Promise<void> {
    const pause = (ms: number) => sleep(ms, undefined, { signal: this.#finished.signal });
    for (;;) {
      await pause(Math.max((this.#heldUntil - performance.now()) / 3, MIN_EXTEND_INTERVAL_MS));
      try {
        await this.extend();
      } catch (error) {
        if (isOver(error)) return;
        await pause(PAUSE_AFTER_FAILURE_MS);
      }
    }
  }

  #heldFor(hold: Duration | undefined, sentAt: number): void {
    this.#heldUntil = Math.max(this.#heldUntil, sentAt + (hold ? durationMs(hold) : 0));
    clearTimeout(this.#lapse);
    if (this.#isWorking) {
      this.#lapse = setTimeout(
        () => this.#runOut(),
        Math.max(this.#heldUntil - performance.now(), 0),
      );
    }
  }

  #runOut(): void {
    this.#lose(new Error("the hold ran out before it could be extended"));
  }

  #lose(reason: unknown): void {
    if (this.#isWorking) this.#lost.abort(reason);
  }
}

function isOver(error: unknown): boolean {
  return error instanceof LedgerError && error.code === status.FAILED_PRECONDITION;
}
