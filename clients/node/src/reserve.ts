// Reserve, sent again until the ledger answers.

import { durationMs } from "@bufbuild/protobuf/wkt";
import { isPassing, LedgerError, NotReservedError } from "./errors.js";
import {
  Ledger,
  type ReserveRequest,
  type ReserveResponse,
} from "./generated/semel/v1/ledger_pb.js";
import { Hold } from "./hold.js";
import type { Connection } from "./replicas.js";
import type { Withdrawals } from "./withdrawals.js";

/** The longest wait that a policy can set. */
const MAX_WAIT_MS = 60_000;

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
  try {
    return await connection.replicas.resend(connection.resendForMs, async (send) => {
      const sentAt = performance.now();
      const reply = await send(Ledger.method.reserve, request, waitMs).catch((error) => {
        mayHaveApplied ||= isPassing(error);
        throw error;
      });
      const { reservation } = reply;
      const hold = reservation && new Hold(connection, reservation, request.hold, sentAt);
      return { reply, hold };
    });
  } catch (error) {
    if (mayHaveApplied) withdrawals.add(request);
    if (!(error instanceof LedgerError)) throw error;
    throw new NotReservedError(error.message, error.code, error.reason, error.retryAfterMs);
  }
}
