// Reserve, sent again until the ledger answers.

import { durationMs } from "@bufbuild/protobuf/wkt";
import { isPassing, LedgerError, NotReservedError } from "./errors.js";
import {
  Ledger,
  type ReserveRequest,
  type ReserveResponse,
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

interface Reserved {
  reply: ReserveResponse;
  /** Set on ACQUIRED, and already being extended. */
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
    const reply = await send(Ledger.method.reserve, request, waitLeftMs).catch((error) => {
      mayHaveApplied ||= isPassing(error);
      throw error;
    });
    const { reservation } = reply;
    const hold = reservation && new Hold(connection, reservation, request.hold, sentAt);
    return { reply, hold };
  };
  try {
    return await connection.replicas.resend(connection.resendForMs, (send) => {
      const queuedAt = performance.now();
      return connection.reserves.run(() => sendOnce(send, queuedAt));
    });
  } catch (error) {
    if (mayHaveApplied) withdrawals.add(request);
    if (!(error instanceof LedgerError)) throw error;
    throw new NotReservedError(error.message, error.code, error.reason, error.retryAfterMs);
  }
}
