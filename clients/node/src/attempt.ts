// What the work knows of its attempt, and how its result ends that attempt.

import { durationMs } from "@bufbuild/protobuf/wkt";
import { toAmount } from "./costs.js";
import { AbandonedError, NotCommittedError } from "./errors.js";
import type { Claim, Record as LedgerRecord } from "./generated/semel/v1/ledger_pb.js";
import type { Hold } from "./hold.js";
import { complete, type Header, type Response, toBytes, type WorkResponse } from "./messages.js";

/** One attempt at the work. For an exempt request it holds no key, and its fields are empty. */
export interface Attempt {
  /** Counts from 1. Above 1, an earlier attempt may have done some or all of the work. */
  readonly number: number;
  /** The same for every attempt: pass it on as the idempotency key of the calls that you make. */
  readonly recordId: string;
  /** Names the key and its endpoint. Unlike `recordId`, it outlasts the record. */
  readonly keyId: string;
  /** The request's fingerprint, as `Reservation` in ledger.proto describes it. */
  readonly fingerprint: string;
  /** How long the ledger keeps the response after the Commit. */
  readonly retentionMs: number;
  /** Grows with each new holder of the key, so that a database can refuse a stale one. */
  readonly fence: bigint;
  /** The last checkpoint that an earlier attempt saved. */
  readonly resumeFrom: { step: number; data: Buffer } | undefined;
  /** The labels of the record that this attempt resumes. */
  readonly resumedLabels: Record<string, string>;
  /** The reason with which that record was released. It is empty if the hold lapsed. */
  readonly resumedReason: string;
  readonly claims: Claim[];
  /** The RateLimit headers, for work that sends its own response. */
  readonly headers: Header[];
  /** Aborts when another attempt may have the key. Start nothing irreversible after that. */
  readonly signal: AbortSignal;
  /** Saves how far the work has come, for an attempt that resumes it. `step` must grow. */
  checkpoint(step: number, data?: string | Uint8Array): Promise<void>;
  /**
   * States a true cost, which replaces the estimate of that name however the work ends. The last
   * amount counts, so work that streams can state its running total.
   */
  setCost(name: string, amount: number | bigint): void;
  /** Has the Commit give the key's claims back: the work failed for good and created nothing. */
  giveBackClaims(): void;
  /** Whether `giveBackClaims` was called. */
  readonly givesBackClaims: boolean;
  /**
   * `throw attempt.noEffect(error)` says that the work surely changed nothing. The mark is on the
   * attempt, not the error, so an error from nested work cannot free the outer key. If the key
   * cannot be freed, the record keeps `reason`, which by default is the error's name.
   */
  noEffect<Thrown>(error: Thrown, reason?: string): Thrown;
}

// biome-ignore lint/suspicious/noConfusingVoidType: work that handles an event returns nothing.
type Result = WorkResponse | void;
export type Work = (attempt: Attempt) => Result | Promise<Result>;

const holds = new WeakMap<Attempt, Hold>();

/** It is for this package's own modules. */
export function holdOf(attempt: Attempt): Hold {
  return holds.get(attempt) as Hold;
}

/** Runs the work, and then commits, releases or settles it. */
export async function run(
  work: Work,
  headers: Header[],
  hold: Hold,
  resumed?: LedgerRecord,
): Promise<Response> {
  const {
    attempt: number = 0,
    recordId = "",
    keyId = "",
    fingerprint = "",
    retention,
    fence = 0n,
    checkpoint,
    claims = [],
  } = hold.reservation ?? {};
  const harmlessErrors = new Map<unknown, string | undefined>();
  let givesBackClaims = false;

  const attempt: Attempt = {
    number,
    recordId,
    keyId,
    fingerprint,
    retentionMs: retention ? durationMs(retention) : 0,
    fence,
    resumeFrom: checkpoint && { step: checkpoint.step, data: toBytes(checkpoint.data) },
    resumedLabels: resumed?.labels ?? {},
    resumedReason: resumed?.releaseReason ?? "",
    claims,
    headers,
    get signal() {
      return hold.signal;
    },
    checkpoint: async (step, data = "") => hold.extend({ step, data: toBytes(data) }),
    setCost(name, amount) {
      hold.trueCosts.set(name, toAmount(name, amount));
    },
    giveBackClaims() {
      givesBackClaims = true;
    },
    get givesBackClaims() {
      return givesBackClaims;
    },
    noEffect(error, reason) {
      harmlessErrors.set(error, reason);
      return error;
    },
  };
  holds.set(attempt, hold);

  let response: Response;
  try {
    response = complete((await work(attempt)) ?? undefined);
  } catch (error) {
    const reason = harmlessErrors.get(error) ?? toReason(error);
    // A Release that fails leaves the hold to lapse, which abandons the attempt.
    await hold.release(harmlessErrors.has(error), reason).catch(() => {});
    throw error;
  }

  await hold.commit(response, givesBackClaims).catch((cause) => {
    throw new NotCommittedError(recordId, response, cause);
  });
  return response;
}

/** What operators read in the record. An error's own message could hold a secret. */
function toReason(error: unknown): string {
  if (error instanceof AbandonedError) return error.reason;
  if (!(error instanceof Error)) return "thrown value";
  if (error.name === "TimeoutError") return "timeout";
  return error.name === "Error" ? error.constructor.name : String(error.name);
}
