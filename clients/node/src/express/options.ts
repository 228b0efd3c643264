import type { Request as HttpRequest, Response as HttpResponse } from "express";
import type { Request } from "../messages.js";
import type { ErrorFormat } from "./refusal.js";

type FromRequest<Value> = (request: HttpRequest, response: HttpResponse) => Value | Promise<Value>;
type Value = string | number | bigint | boolean | undefined;

export interface IdempotencyOptions {
  /** Whose key it is, from your authentication. A request with no scope gets 401. */
  scope: FromRequest<Value>;
  /** The policy that applies. Default: "default". */
  namespace?: string;
  /** What limits, quotas and ceilings count by or test. */
  attributes?: FromRequest<Record<string, Value>>;
  /** The rest of the Reserve. */
  reserve?: FromRequest<
    Pick<Request, "claims" | "cost" | "labels" | "resume" | "holdMs" | "waitMs">
  >;
  /** Default: "Idempotency-Key". */
  keyHeader?: string;
  /** Statuses that say the handler changed nothing. Default: 401, 403, 408, 425, 429 and 503. */
  freeStatuses?: readonly number[];
  /** Other statuses that are not a final answer. Default: 500 to 599. */
  abandonStatuses?: readonly number[];
  /** The largest body of a request with a key. Default: 10 MiB. */
  maxBodyBytes?: number;
  /** How long a handler has to end its response once the connection is gone. Default: 1 minute. */
  graceMs?: number;
  /** Methods that pass without a key, and without limits, while the ledger is down. */
  passWhenDown?: readonly string[];
  /** Accept `//`, `;`, `\`, `%2F` and `%5C` in a path. */
  allowAmbiguousPaths?: boolean;
  /** The shape of the middleware's own errors. Match the policy. Default: "envelope". */
  errorFormat?: ErrorFormat;
  /** Told of a failed Reserve or Commit, and of an abandoned attempt. Default: `console.error`. */
  onError?: (error: unknown, request: HttpRequest) => void;
}

export type Settings = Required<IdempotencyOptions>;

export function withDefaults(options: IdempotencyOptions): Settings {
  if (typeof options?.scope !== "function") {
    throw new TypeError("idempotency() needs `scope`, a function that says whose request it is");
  }
  const settings: Settings = {
    scope: options.scope,
    namespace: options.namespace ?? "default",
    attributes: options.attributes ?? (() => ({})),
    reserve: options.reserve ?? (() => ({})),
    keyHeader: options.keyHeader ?? "Idempotency-Key",
    freeStatuses: options.freeStatuses ?? [401, 403, 408, 425, 429, 503],
    abandonStatuses: options.abandonStatuses ?? Array.from({ length: 100 }, (_, n) => 500 + n),
    maxBodyBytes: options.maxBodyBytes ?? 10 << 20,
    graceMs: options.graceMs ?? 60_000,
    passWhenDown: (options.passWhenDown ?? []).map((method) => method.toUpperCase()),
    allowAmbiguousPaths: options.allowAmbiguousPaths ?? false,
    errorFormat: options.errorFormat ?? "envelope",
    onError: options.onError ?? ((error) => console.error(error)),
  };
  for (const status of [...settings.freeStatuses, ...settings.abandonStatuses]) {
    // A success is always committed: freeing its key would run the work again.
    if (!(Number.isInteger(status) && status >= 300 && status <= 599)) {
      throw new RangeError(`${status} cannot free or abandon a key: only 300 to 599 can`);
    }
  }
  return settings;
}
