// Batch, with each item sent again for as long as a call of its own would be.

import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";
import { type Costs, toAmounts } from "./costs.js";
import { isFinal, isNotFinal, isPassing, LedgerError, PASSING_CODES } from "./errors.js";
import {
  type BatchRequest_ItemSchema,
  type BatchResponse_Item,
  ErrorReason,
  Ledger,
  ReserveRequestSchema,
} from "./generated/semel/v1/ledger_pb.js";
import {
  complete,
  type Request,
  toBytes,
  toDuration,
  toReserve,
  toResponse,
  type WorkResponse,
} from "./messages.js";
import type { Connection, Send } from "./replicas.js";
import type { Withdrawals } from "./withdrawals.js";

export type BatchItem =
  | { reserve: Request }
  | { commit: { token: string; response?: WorkResponse; giveBackClaims?: boolean; costs?: Costs } }
  | { extend: { token: string; holdMs?: number; checkpoint?: Checkpoint } }
  | { release: { token: string; noEffect?: boolean; reason?: string; costs?: Costs } };

type Checkpoint = { step: number; data?: string | Uint8Array };

/** `case` is the item's call, or "failure". `value` is that message of ledger.proto. */
export type BatchResult = BatchResponse_Item["result"];

type Call = MessageInitShape<typeof BatchRequest_ItemSchema>["call"];

interface Slot {
  call: Call;
  result?: BatchResult;
  /** Whether a try has failed in a way that leaves unknown what the ledger did. */
  mayHaveApplied?: boolean;
}

export async function batch(
  connection: Connection,
  withdrawals: Withdrawals,
  items: BatchItem[],
): Promise<BatchResult[]> {
  const slots: Slot[] = items.map((item) => ({ call: toCall(item) }));
  try {
    await settle(connection, slots);
    for (const slot of slots) {
      const { result } = slot;
      if (result?.case === "failure" && result.value.reason === ErrorReason.BATCH_FULL) {
        await settle(connection, [slot]);
      }
    }
    return slots.map(({ result }) => result ?? { case: undefined });
  } finally {
    for (const { call, result, mayHaveApplied } of slots) {
      if (call?.case === "reserve" && result?.case !== "reserve" && mayHaveApplied) {
        withdrawals.add(create(ReserveRequestSchema, call.value));
      }
    }
  }
}

async function settle(connection: Connection, slots: Slot[]): Promise<void> {
  const { replicas, resendForMs, commitForMs } = connection;
  let pending = slots;
  const sendPending = async (send: Send) => {
    const items = pending.map(({ call }) => ({ call }));
    const reply = await send(Ledger.method.batch, { items }).catch((error) => {
      for (const slot of pending) slot.mayHaveApplied ||= isPassing(error);
      throw error;
    });
    for (const [index, slot] of pending.entries()) slot.result = reply.items[index]?.result;
    pending = pending.filter(isResent);
    for (const slot of pending) slot.mayHaveApplied = true;
    if (pending.length > 0) throw new LedgerError("an item failed", status.UNAVAILABLE);
  };
  try {
    if (slots.some(endsAttempt)) await replicas.resend(commitForMs, sendPending, isNotFinal);
    else await replicas.resend(resendForMs, sendPending);
  } catch (error) {
    // Once there are results, the caller needs their tokens, whatever became of the rest.
    if (pending.some(({ result }) => !result)) throw error;
  }
}

function isResent(slot: Slot): boolean {
  if (slot.result?.case !== "failure") return false;
  const failure = slot.result.value;
  return endsAttempt(slot) ? !isFinal(failure) : PASSING_CODES.has(failure.code);
}

function endsAttempt({ call }: Slot): boolean {
  return call?.case === "commit" || call?.case === "release";
}

function toCall(item: BatchItem): Call {
  if ("reserve" in item) return { case: "reserve", value: toReserve(item.reserve) };
  if ("release" in item) {
    return { case: "release", value: { ...item.release, costs: toAmounts(item.release.costs) } };
  }
  if ("commit" in item) {
    const response = toResponse(complete(item.commit.response));
    return {
      case: "commit",
      value: { ...item.commit, response, costs: toAmounts(item.commit.costs) },
    };
  }
  const { token, holdMs, checkpoint } = item.extend;
  return {
    case: "extend",
    value: {
      token,
      hold: toDuration(holdMs),
      checkpoint: checkpoint && { step: checkpoint.step, data: toBytes(checkpoint.data ?? "") },
    },
  };
}
