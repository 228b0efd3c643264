import type { BlockList } from "node:net";
import type { Request as HttpRequest, Response as HttpResponse } from "express";
import type { Attempt } from "../attempt.js";
import type { Request, WorkResponse } from "../messages.js";
import type { Protocol } from "../receipts/protocol.js";
import type { ErrorFormat, Wording } from "../refusal.js";
import { toNetworks } from "./address.js";
import { Budget } from "./budget.js";
import { Cors } from "./cors.js";
import { checkCostName } from "./costs.js";
import { Endings, type Statuses } from "./endings.js";
import { headerName, type List, listed } from "./headers.js";
import { KeySources, Sources } from "./sources.js";

type FromRequest<Value> = (request: HttpRequest, response: HttpResponse) => Value | Promise<Value>;
type Value = string | number | bigint | boolean | undefined;
type Attributes = FromRequest<Record<string, Value>>;
type Estimates = FromRequest<Record<string, number | bigint | undefined>>;
type RestOfReserve = Pick<Request, "claims" | "cost" | "labels" | "resume" | "holdMs" | "waitMs">;
type Around = (
  attempt: Attempt,
  handle: () => Promise<WorkResponse>,
  request: HttpRequest,
) => Promise<WorkResponse>;

/** The options have the names and defaults of the gateway's flags, and take the same text. */
export interface IdempotencyOptions {
  /** Whose key it is: sources, or a function of your authentication. Without one, 401. */
  scope: List | FromRequest<Value>;
  /** The policy that applies. Default: "default". */
  namespace?: string;
  /** What limits, quotas and ceilings count by or test: sources by name, or a function. */
  attributes?: Record<string, List> | Attributes;
  /** The estimates for limits with a named cost: sources by name, or a function. */
  costs?: Record<string, List> | Estimates;
  /** The rest of the Reserve. */
  reserve?: FromRequest<RestOfReserve>;
  /** The key's sources, such as "json:/id", in place of `keyHeader`. */
  key?: List;
  /** Default: "Idempotency-Key". */
  keyHeader?: string;
  /** The networks whose X-Forwarded-For the source `address` believes. */
  trustedProxies?: List;
  /** Statuses that say the handler changed nothing. Default: 307, 308, 401, 403, 408, 425, 429. */
  freeStatuses?: Statuses;
  /** Other statuses that are not a final answer. Default: "5xx". */
  abandonStatuses?: Statuses;
  /** The largest body of a request with a key. Default: 10 MiB. */
  maxBodyBytes?: number;
  /** The most memory for bodies. Default: 256 MiB, or twice `maxBodyBytes` if that is more. */
  maxBufferedBytes?: number;
  /** How long a client may take to send a buffered body, or to read a replay. Default: 75 s. */
  clientTimeoutMs?: number;
  /** How long a handler has to end its response once the connection is gone. Default: 1 minute. */
  graceMs?: number;
  /** Methods that pass without a key, and without limits, while the ledger is down. */
  passWhenDown?: List;
  /** Accept `//`, `;`, `\`, `%2F` and `%5C` in a path, and `_method` in a query. */
  allowAmbiguousPaths?: boolean;
  /** The origins, or "*", whose pages may read refusals and replays. */
  corsOrigins?: List;
  /** The shape of the middleware's own errors. Match the policy. Default: "envelope". */
  errorFormat?: ErrorFormat;
  /** The `type` of the middleware's own problems. Default: "about:blank". */
  problemType?: string;
  /** A header that says, on the middleware's own refusals, whether a retry can help. */
  retryHeader?: string;
  /**
   * Runs around the handlers of each attempt, as a transaction would. `handle` returns the response
   * that is to be committed, and throws for any other. What this returns is committed and sent.
   */
  around?: Around;
  /** Runs each attempt in a transaction, `response.locals.transaction`, that writes a receipt. */
  receipts?: Protocol;
  /** Told of a failed call, an abandoned attempt or a bad Semel-Cost. Default: `console.error`. */
  onError?: (error: unknown, request: HttpRequest) => void;
}

/** The options, checked and ready for use. */
export interface Settings {
  namespace: string;
  key: KeySources;
  scope: Sources | FromRequest<Value>;
  attributes: Map<string, Sources> | Attributes;
  costs: Map<string, Sources> | Estimates | undefined;
  reserve: FromRequest<RestOfReserve>;
  trustedProxies: BlockList;
  allowAmbiguousPaths: boolean;
  endings: Endings;
  passWhenDown: string[];
  cors: Cors;
  wording: Wording;
  maxBodyBytes: number;
  clientTimeoutMs: number;
  graceMs: number;
  /** The budgets are apart, so that no client can take the room that finished work needs. */
  clientBudget: Budget;
  responseBudget: Budget;
  around: Around;
  receipts: Protocol | undefined;
  onError: (error: unknown, request: HttpRequest) => void;
}

export function toSettings(options: IdempotencyOptions): Settings {
  if (typeof options?.scope !== "function" && !options?.scope?.length) {
    throw new TypeError("idempotency() needs `scope`, which says whose request it is");
  }
  const { scope, attributes, costs, key, keyHeader } = options;
  const { maxBodyBytes = 10 << 20, clientTimeoutMs = 75_000 } = options;
  if (key !== undefined && keyHeader !== undefined) {
    throw new TypeError("give key or keyHeader, not both");
  }
  if (typeof costs === "object") Object.keys(costs).forEach(checkCostName);
  if (!(clientTimeoutMs > 0)) throw new RangeError("clientTimeoutMs must be above 0");
  const least = Math.max(2 * maxBodyBytes, 4 << 20);
  const budget = options.maxBufferedBytes ?? Math.max(256 << 20, least);
  if (!(budget >= least)) throw new RangeError(`maxBufferedBytes must be at least ${least}`);

  return {
    namespace: options.namespace ?? "default",
    key: new KeySources(key ?? `header:${keyHeader ?? "Idempotency-Key"}`),
    scope: typeof scope === "function" ? scope : new Sources(scope),
    attributes: typeof attributes === "function" ? attributes : byName(attributes ?? {}),
    costs: typeof costs === "object" ? byName(costs) : costs,
    reserve: options.reserve ?? (() => ({})),
    trustedProxies: toNetworks(listed(options.trustedProxies ?? [])),
    allowAmbiguousPaths: options.allowAmbiguousPaths ?? false,
    endings: new Endings(
      options.freeStatuses ?? [307, 308, 401, 403, 408, 425, 429],
      options.abandonStatuses ?? "5xx",
    ),
    passWhenDown: listed(options.passWhenDown ?? []).map((method) => method.toUpperCase()),
    cors: new Cors(listed(options.corsOrigins ?? [])),
    wording: toWording(options),
    maxBodyBytes,
    clientTimeoutMs,
    graceMs: options.graceMs ?? 60_000,
    clientBudget: new Budget(budget / 2),
    responseBudget: new Budget(budget / 2),
    around: options.around ?? ((_attempt, handle) => handle()),
    receipts: options.receipts,
    onError: options.onError ?? ((error) => console.error(error)),
  };
}

function byName(lists: Record<string, List>): Map<string, Sources> {
  return new Map(Object.entries(lists).map(([name, list]) => [name, new Sources(list)]));
}

function toWording(options: IdempotencyOptions): Wording {
  const { errorFormat = "envelope", problemType = "about:blank", retryHeader } = options;
  if (errorFormat !== "envelope" && errorFormat !== "problem") {
    throw new TypeError(`errorFormat is "envelope" or "problem", not "${errorFormat}"`);
  }
  return { errorFormat, problemType, retryHeader: retryHeader && headerName(retryHeader) };
}
