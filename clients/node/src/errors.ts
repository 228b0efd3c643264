import { fromBinary } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { AnySchema, DurationSchema, durationMs } from "@bufbuild/protobuf/wkt";
import { type ServiceError, status } from "@grpc/grpc-js";
import { ErrorReason, FailureSchema } from "./generated/semel/v1/ledger_pb.js";
import type { Response } from "./messages.js";

/** The ledger refused a call, or could not be reached. */
export class LedgerError extends Error {
  override name = "LedgerError";

  constructor(
    message: string,
    /** The gRPC status. */
    readonly code: status,
    /** UNSPECIFIED where the ledger itself did not answer. */
    readonly reason: ErrorReason = ErrorReason.UNSPECIFIED,
    /** How long an overloaded ledger asked to be left alone. */
    readonly retryAfterMs: number = 0,
  ) {
    super(message);
  }
}

/** The Reserve failed, so the work did not run. A failed checkpoint is a plain `LedgerError`. */
export class NotReservedError extends LedgerError {
  override name = "NotReservedError";
}

/**
 * The work ran, but its response is not known to be saved: another attempt has taken the key over,
 * or the ledger stayed unavailable.
 */
export class NotCommittedError extends Error {
  override name = "NotCommittedError";
  /** Why the last Commit failed. */
  declare readonly cause: LedgerError;
  readonly #response: Response;

  constructor(recordId: string, response: Response, cause: unknown) {
    super(`the work for record ${recordId} is done, but could not be committed`, { cause });
    this.#response = response;
  }

  /** What the work returned. It is a getter so that logging the error does not log the body. */
  get response(): Response {
    return this.#response;
  }
}

/** An attempt ended without a final answer. */
export class AbandonedError extends Error {
  override name = "AbandonedError";

  constructor(
    recordId: string,
    readonly reason: string,
  ) {
    super(`record ${recordId} is abandoned: ${reason}`);
  }
}

/** A connection that broke is reported under any of these codes, depending on when it broke. */
export const PASSING_CODES: ReadonlySet<status> = new Set([
  status.UNAVAILABLE,
  status.UNKNOWN,
  status.CANCELLED,
  status.INTERNAL,
  status.DEADLINE_EXCEEDED,
]);

/** Whether the same call may succeed later. */
export function isPassing(error: unknown): error is LedgerError {
  if (!(error instanceof LedgerError)) return false;
  // Without the ledger's reason, RESOURCE_EXHAUSTED is HTTP/2's ENHANCE_YOUR_CALM.
  const isScolded = error.code === status.RESOURCE_EXHAUSTED && !error.reason;
  return isScolded || PASSING_CODES.has(error.code);
}

/** Also a refused credential, as during a botched rotation. */
export function isPassingOrLockedOut(error: unknown): error is LedgerError {
  const lockedOut = [status.UNAUTHENTICATED, status.PERMISSION_DENIED];
  return isPassing(error) || (error instanceof LedgerError && lockedOut.includes(error.code));
}

const FINAL_CODES = [status.INVALID_ARGUMENT, status.OUT_OF_RANGE];
const FINAL_REASONS = [
  ErrorReason.RESERVATION_LOST,
  ErrorReason.ALREADY_COMMITTED,
  ErrorReason.UNREADABLE_RECORD,
];

/** Whether a Commit or Release can never succeed. After any other failure it is sent again. */
export function isFinal({ code, reason }: { code: status; reason: ErrorReason }): boolean {
  return FINAL_CODES.includes(code) || FINAL_REASONS.includes(reason);
}

export function isNotFinal(error: unknown): error is LedgerError {
  return error instanceof LedgerError && !isFinal(error);
}

export function fromGrpc(error: ServiceError): LedgerError {
  const [details] = error.metadata.get("grpc-status-details-bin");
  return fromStatus(error.code, error.details, details instanceof Buffer ? details : undefined);
}

/** The error of a call on a stream, from the two encoded fields of its answer. */
export function fromFailure(failure?: Uint8Array, details?: Uint8Array): LedgerError {
  if (!failure) return new LedgerError("the answer has no result", status.INTERNAL);
  const { code, message } = fromBinary(FailureSchema, failure);
  return fromStatus(code, message, details);
}

function fromStatus(code: status, message: string, details: Uint8Array | undefined): LedgerError {
  let reason = ErrorReason.UNSPECIFIED;
  let retryAfterMs = 0;
  for (const detail of details ? field(details, 3) : []) {
    const { typeUrl, value } = fromBinary(AnySchema, detail);
    const [first = Buffer.of()] = field(value, 1);
    if (typeUrl.endsWith("/google.rpc.ErrorInfo") && field(value, 2).join() === "semel") {
      reason = ErrorReason[first.toString() as keyof typeof ErrorReason] ?? reason;
    } else if (typeUrl.endsWith("/google.rpc.RetryInfo")) {
      retryAfterMs = durationMs(fromBinary(DurationSchema, first));
    }
  }
  return new LedgerError(message, code, reason, retryAfterMs);
}

/** The values of a string or message field, which spares a dependency on google.rpc's stubs. */
function field(message: Uint8Array, wanted: number): Buffer[] {
  const reader = new BinaryReader(message);
  const values = [];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === wanted && type === WireType.LengthDelimited) {
      values.push(Buffer.from(reader.bytes()));
    } else {
      reader.skip(type);
    }
  }
  return values;
}
