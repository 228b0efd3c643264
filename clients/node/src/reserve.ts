// Reserve and Admit, each sent again until the ledger answers.

import { create } from "@bufbuild/protobuf";
import { DurationSchema, durationMs } from "@bufbuild/protobuf/wkt";
import { isPassing, LedgerError, NotReservedError } from "./errors.js";
import {
  type AdmitRequest,
  Ledger,
  Outcome,
  type ReserveRequest,
  type ReserveResponse,
  ReserveResponseSchema,
} from "./generated/semel/v1/ledger_pb.js";
import { Hold } from "./hold.js";
import type { Connection, Send } from "./replicas.js";
import type { Withdrawals } from "./withdrawals.js";

/** The longest wait that a policy can set. */
const MAX_WAIT_MS = 60_000;

/**
 * A replica takes 2,048 calls at once on a connection. Reserves leave some of those places free, or
 * duplicates that wait for a key would keep out the very Commit that they are waiting for.
 */
export const MAX_RESERVES_IN_FLIGHT = 1792;

/**
 * Only so many of those Reserves may wait for another attempt, or duplicates would keep out every
 * other key. The rest are sent without a wait, so a duplicate among them gets IN_PROGRESS at once.
 */
const MAX_WAITERS = 1024;

export interface Reserved {
  reply: ReserveResponse;
  /** Set if the work may run, and already being extended. */
  hold: Hold | undefined;
}

export async function reserve(
  connection: Connection,
  withdrawals: Withdrawals,
  request: ReserveRequest,
): Promise<Reserved> {
  const waitMs = request.wait ? Math.max(durationMs(request.wait), 0) : MAX_WAIT_MS;
  let mayHaveApplied = false;
  const sendOnce = async (send: Send, queuedAt: number) => {
    const sentAt = performance.now();
    const waitLeftMs = waitMs - (sentAt - queuedAt);
    const mayWait = connection.waiters < MAX_WAITERS;
    if (mayWait) connection.waiters++;
    try {
      const toSend = mayWait ? request : { ...request, wait: create(DurationSchema) };
      const reply = await send(Ledger.method.reserve, toSend, waitLeftMs);
      const mayRun = reply.reservation || reply.outcome === Outcome.EXEMPT;
      return { reply, hold: mayRun ? new Hold(connection, reply, request, sentAt) : undefined };
    } catch (error) {
      mayHaveApplied ||= isPassing(error);
      throw error;
    } finally {
      if (mayWait) connection.waiters--;
    }
  };
  try {
    return await connection.replicas.resend(connection.resendForMs, (send) => {
      const queuedAt = performance.now();
      return connection.reserves.run(() => sendOnce(send, queuedAt));
    });
  } catch (error) {
    if (mayHaveApplied) withdrawals.add(request);
    throw asNotReserved(error);
  }
}

/** Answers as a Reserve of a request without a key would. */
export async function admit(connection: Connection, request: AdmitRequest): Promise<Reserved> {
  const sendOnce = async (send: Send) => {
    const sentAt = performance.now();
    const granted = await send(Ledger.method.admit, request);
    const { admitted, response, refusal, headers, usage } = granted;
    const outcome = admitted ? Outcome.EXEMPT : Outcome.RATE_LIMITED;
    return {
      reply: create(ReserveResponseSchema, { outcome, response, refusal, headers, usage }),
      hold: admitted ? new Hold(connection, granted, request, sentAt) : undefined,
    };
  };
  return connection.replicas.resend(connection.resendForMs, sendOnce).catch((error) => {
    throw asNotReserved(error);
  });
}

function asNotReserved(error: unknown): unknown {
  if (!(error instanceof LedgerError)) return error;
  return new NotReservedError(error.message, error.code, error.reason, error.retryAfterMs);
}
