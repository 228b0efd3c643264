// Batch, with each item sent again for as long as a call of its own would be.

import type { MessageInitShape } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";
import { isPassingOrLockedOut, LedgerError, PASSING_CODES } from "./errors.js";
import {
  type BatchRequest_ItemSchema,
  type BatchResponse_Item,
  ErrorReason,
  Ledger,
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

export type BatchItem =
  | { reserve: Request }
  | { commit: { token: string; response?: WorkResponse; giveBackClaims?: boolean } }
  | { extend: { token: string; holdMs?: number; checkpoint?: Checkpoint } }
  | { release: { token: string; noEffect?: boolean } };

type Checkpoint = { step: number; data?: string | Uint8Array };

/** `case` is the item's call, or "failure". `value` is that message of ledger.proto. */
export type BatchResult = BatchResponse_Item["result"];

type Call = MessageInitShape<typeof BatchRequest_ItemSchema>["call"];

interface Slot {
  call: Call;
  result?: BatchResult;
}

export async function batch(connection: Connection, items: BatchItem[]): Promise<BatchResult[]> {
  const { replicas, resendForMs, commitForMs } = connection;
  const slots: Slot[] = items.map((item) => ({ call: toCall(item) }));
  const endsAttempts = items.some((item) => "commit" in item || "release" in item);
  const resend = (call: (send: Send) => Promise<void>) =>
    endsAttempts
      ? replicas.resend(commitForMs, call, isPassingOrLockedOut)
      : replicas.resend(resendForMs, call);

  const settle = async (unsettled: Slot[]) => {
    let pending = unsettled;
    try {
      await resend(async (send) => {
        const calls = pending.map(({ call }) => ({ call }));
        const reply = await send(Ledger.method.batch, { items: calls });
        for (const [index, slot] of pending.entries()) slot.result = reply.items[index]?.result;
        pending = pending.filter(
          ({ result }) => result?.case === "failure" && PASSING_CODES.has(result.value.code),
        );
        if (pending.length > 0) throw new LedgerError("an item failed", status.UNAVAILABLE);
      });
    } catch (error) {
      // Once there are results, the caller needs their tokens, whatever became of the rest.
      if (pending.some(({ result }) => !result)) throw error;
    }
  };

  await settle(slots);
  for (const slot of slots) {
    const { result } = slot;
    if (result?.case === "failure" && result.value.reason === ErrorReason.BATCH_FULL) {
      await settle([slot]);
    }
  }
  return slots.map(({ result }) => result ?? { case: undefined });
}

function toCall(item: BatchItem): Call {
  if ("reserve" in item) return { case: "reserve", value: toReserve(item.reserve) };
  if ("release" in item) return { case: "release", value: item.release };
  if ("commit" in item) {
    const response = toResponse(complete(item.commit.response));
    return { case: "commit", value: { ...item.commit, response } };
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
