// The middleware's own answers, with the gateway's codes. The policy's come from the ledger.

import { STATUS_CODES } from "node:http";
import { complete, type Response } from "../messages.js";

export type ErrorFormat = "envelope" | "problem";

const STATUSES = {
  idempotency_key_invalid: 400,
  ambiguous_request: 400,
  bad_request: 400,
  unauthenticated: 401,
  body_too_large: 413,
  ledger_unavailable: 503,
};

export class Refusal extends Error {
  constructor(
    readonly code: keyof typeof STATUSES,
    message: string,
  ) {
    super(message);
  }

  static ledgerUnavailable(): Refusal {
    const message = "This request was not run. Send it again shortly, with the same key.";
    return new Refusal("ledger_unavailable", message);
  }

  toResponse(format: ErrorFormat): Response {
    const { code, message } = this;
    const status = STATUSES[code];
    const [type, body] =
      format === "problem"
        ? [
            "application/problem+json",
            { title: STATUS_CODES[status], status, detail: message, code },
          ]
        : ["application/json", { error: { code, message } }];
    const headers = { "Content-Type": type, ...(status === 503 && { "Retry-After": "1" }) };
    return complete({ status, headers, body: JSON.stringify(body) });
  }
}
