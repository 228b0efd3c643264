import type { RequestHandler } from "express";
import type { Attempt } from "../attempt.js";
import type { Client } from "../client.js";
import { Exchange } from "./exchange.js";
import { type IdempotencyOptions, toSettings } from "./options.js";

export { keepBody } from "./body.js";
export type { IdempotencyOptions };

declare global {
  namespace Express {
    interface Locals {
      /** Set by `idempotency()`. */
      attempt: Attempt;
    }
  }
}

/**
 * Runs the handlers that follow once for each key, and replays their response. Put it after
 * authentication, since a replay never reaches what follows.
 */
export function idempotency(ledger: Client, options: IdempotencyOptions): RequestHandler {
  const settings = toSettings(options);
  return (request, response, next) => {
    new Exchange(settings, request, response, next).run(ledger).catch(next);
  };
}
