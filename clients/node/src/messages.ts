// Requests and responses as a Node program writes them, to the ledger's messages and back.

import { createHash, randomUUID } from "node:crypto";
import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { type Duration, durationFromMs } from "@bufbuild/protobuf/wkt";
import { type Costs, toAmounts } from "./costs.js";
import * as proto from "./generated/semel/v1/ledger_pb.js";

/** No policy keeps a larger response. */
export const MAX_RESPONSE_BYTES = 1 << 20;

/** What fits a 4 MiB Reserve. The gateway draws the same line, so the two replay each other. */
const MAX_SENT_BODY_BYTES = (4 << 20) - (128 << 10);

/** What a Reserve asks for. ledger.proto describes each field. */
export interface Request {
  namespace?: string;
  /** Whose key it is: an account or an API key's id, never a session token. */
  scope: string;
  /** The end user's Idempotency-Key, or an event's id. */
  key?: string;
  method?: string;
  /** With its query. */
  path?: string;
  contentType?: string;
  /** One too large for a Reserve is sent as its SHA-256. */
  body?: string | Uint8Array;
  /** Your own digest, sent in place of the body. */
  digest?: Uint8Array;
  holdMs?: number;
  waitMs?: number;
  /** Take over an abandoned attempt. */
  resume?: boolean;
  attributes?: Record<string, string>;
  cost?: number | bigint;
  /** Estimates for the limits that have a named cost. */
  costs?: Costs;
  claims?: MessageInitShape<typeof proto.ClaimSchema>[];
  labels?: Record<string, string>;
}

/** What an Admit asks for. */
export type KeylessRequest = Pick<
  Request,
  "namespace" | "scope" | "method" | "path" | "attributes" | "cost" | "costs" | "holdMs"
>;

export type Header = [name: string, value: string];

/** An answer for the end user. */
export interface Response {
  status: number;
  headers: Header[];
  body: Buffer;
  /** The work is done, but its body is not kept. */
  bodyOmitted: boolean;
}

/** A final answer, success or not, as the work returns it. */
export interface WorkResponse {
  status?: number;
  headers?: Header[] | Record<string, string>;
  body?: string | Uint8Array;
  bodyOmitted?: boolean;
}

export function toBytes(data: string | Uint8Array): Buffer {
  if (typeof data !== "string" && !(data instanceof Uint8Array)) {
    throw new TypeError(`a body or checkpoint must be a string or bytes, not ${typeof data}`);
  }
  return Buffer.from(data);
}

/** Each result is a new attempt, with its own `attemptId`. */
export function toReserve(request: Request): proto.ReserveRequest {
  const { namespace, scope, method, path, attributes, cost, costs, hold } = toAdmit(request);
  const { key, contentType, waitMs, resume, claims, labels } = request;
  requireText({ key });
  return create(proto.ReserveRequestSchema, {
    key: { namespace, scope, value: key, method, path },
    payload: { contentType, content: toContent(request) },
    hold,
    wait: toDuration(waitMs),
    attemptId: randomUUID(),
    resume,
    attributes,
    cost,
    costs,
    claims,
    labels,
  });
}

export function toAdmit(request: KeylessRequest): proto.AdmitRequest {
  const { namespace, scope, method, path, attributes = {}, cost, costs, holdMs } = request;
  requireText({ namespace, scope, method, path });
  requireText(attributes);
  return create(proto.AdmitRequestSchema, {
    namespace,
    scope,
    method,
    path,
    attributes: Object.fromEntries(
      Object.entries(attributes).filter(([, value]) => value !== undefined),
    ),
    cost: cost === undefined ? undefined : BigInt(cost),
    costs: toAmounts(costs),
    hold: toDuration(holdMs),
  });
}

export function toDuration(ms: number | undefined): Duration | undefined {
  return ms === undefined ? undefined : durationFromMs(Math.ceil(ms));
}

/** The encoder would turn every object into "[object Object]", and so all scopes into one. */
function requireText(fields: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(fields)) {
    if (value !== undefined && typeof value !== "string") {
      throw new TypeError(`${name} must be a string, not ${typeof value}`);
    }
  }
}

function toContent({ body = "", digest }: Request): proto.Payload["content"] {
  if (digest) return { case: "digest", value: digest };
  const bytes = toBytes(body);
  return bytes.length <= MAX_SENT_BODY_BYTES
    ? { case: "body", value: bytes }
    : { case: "digest", value: createHash("sha256").update(bytes).digest() };
}

export function complete(response: WorkResponse | undefined): Response {
  const { status = 0, headers = [], body = "", bodyOmitted = false } = response ?? {};
  if (!Number.isInteger(status)) throw new TypeError(`a status must be an integer, not ${status}`);
  return {
    status,
    headers: Array.isArray(headers) ? [...headers] : Object.entries(headers),
    body: toBytes(body),
    bodyOmitted,
  };
}

export function fromHeaders(headers: proto.Header[]): Header[] {
  return headers.map(({ name, value }) => [name, value]);
}

export function fromResponse(response: proto.Response | undefined): Response {
  return complete(response && { ...response, headers: fromHeaders(response.headers) });
}

/** Leaves out what the ledger would not keep, and what could make the Commit too large to accept. */
export function toResponse({ status, headers, body, bodyOmitted }: Response): proto.Response {
  const response = create(proto.ResponseSchema, {
    status,
    headers: headers.map(([name, value]) => ({ name, value })),
    ...(body.length > MAX_RESPONSE_BYTES ? { bodyOmitted: true } : { body, bodyOmitted }),
  });
  return toBinary(proto.ResponseSchema, response).length > 3 * MAX_RESPONSE_BYTES
    ? create(proto.ResponseSchema, { status, bodyOmitted: true })
    : response;
}
