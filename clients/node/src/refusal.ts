// The answers of the middleware and of receipts, with the gateway's codes. The policy's come from the ledger.

import { STATUS_CODES } from "node:http";
import { complete, type Header, type Response } from "./messages.js";

export type ErrorFormat = "envelope" | "problem";

export interface Wording {
  errorFormat: ErrorFormat;
  problemType: string;
  retryHeader: string | undefined;
}

const STATUSES = {
  idempotency_key_invalid: 400,
  ambiguous_request: 400,
  bad_request: 400,
  unauthenticated: 401,
  request_timeout: 408,
  idempotency_conflict: 409,
  idempotency_unresolved: 409,
  idempotency_response_not_kept: 410,
  body_too_large: 413,
  ledger_unavailable: 503,
  gateway_overloaded: 503,
};

const NOT_RUN = "This request was not run. Send it again shortly, with the same key.";

export class Refusal extends Error {
  constructor(
    readonly code: keyof typeof STATUSES,
    message: string,
  ) {
    super(message);
  }

  static ambiguous(message: string): Refusal {
    return new Refusal("ambiguous_request", message);
  }

  static conflict(): Refusal {
    const message = "This idempotency key was used with a different request.";
    return new Refusal("idempotency_conflict", message);
  }

  static unresolved(): Refusal {
    const message =
      "A request with this idempotency key was interrupted and may have taken effect.";
    return new Refusal("idempotency_unresolved", message);
  }

  static notReplayable(): Refusal {
    const message = "The request with this idempotency key is done, but its response was not kept.";
    return new Refusal("idempotency_response_not_kept", message);
  }

  static bodyTooLarge(limit: number): Refusal {
    return new Refusal("body_too_large", `The request's body is over the limit of ${limit} bytes.`);
  }

  static ledgerUnavailable(): Refusal {
    return new Refusal("ledger_unavailable", NOT_RUN);
  }

  static overloaded(): Refusal {
    return new Refusal("gateway_overloaded", NOT_RUN);
  }

  toResponse({ errorFormat, problemType, retryHeader }: Wording): Response {
    const { code, message } = this;
    const status = STATUSES[code];
    const isProblem = errorFormat === "problem";
    const body = isProblem
      ? { type: problemType, title: STATUS_CODES[status], status, detail: message, code }
      : { error: { code, message } };
    const headers: Header[] = [
      ["Content-Type", isProblem ? "application/problem+json" : "application/json"],
    ];
    if (status === 401) headers.push(["WWW-Authenticate", 'Bearer realm="api"']);
    if (status === 503) headers.push(["Retry-After", "1"]);
    if (retryHeader) headers.push([retryHeader, String(status === 408 || status === 503)]);
    return complete({ status, headers, body: JSON.stringify(body) });
  }
}
