import type { MessageInitShape } from "@bufbuild/protobuf";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { run, type Work } from "./attempt.js";
import { type BatchItem, type BatchResult, batch } from "./batch.js";
import { type Costs, toAmounts } from "./costs.js";
import { isNotFinal } from "./errors.js";
import {
  Ledger,
  type Record as LedgerRecord,
  type Outcome,
  type Refusal,
  type UpdateClaimsRequestSchema,
  type Usage,
} from "./generated/semel/v1/ledger_pb.js";
import {
  fromHeaders,
  fromResponse,
  type Header,
  type KeylessRequest,
  type Request,
  type Response,
  toAdmit,
  toReserve,
} from "./messages.js";
import { Places } from "./places.js";
import { type Connection, Replicas, type Send, type Transport } from "./replicas.js";
import { admit, MAX_RESERVES_IN_FLIGHT, type Reserved, reserve } from "./reserve.js";
import { Withdrawals } from "./withdrawals.js";

export interface ClientOptions extends Transport {
  /**
   * How long a call is sent again while the ledger is unavailable. Default: 10 seconds.
   * However short this is, every replica is tried.
   */
  resendForMs?: number;
  /** The same for Commit, Release and Settle, which end the work. Default: 10 minutes. */
  commitForMs?: number;
}

interface Verdict {
  /** What to send the end user, complete with the RateLimit headers. */
  response: Response;
  /** Why the request was turned away, if it was. */
  refusal: Refusal | undefined;
  /** Where the limits and quotas that apply now stand. */
  usage: Usage[];
}

export interface Answer extends Verdict {
  /** ACQUIRED or EXEMPT when the work ran in this call. */
  outcome: Outcome;
}

interface Admission extends Verdict {
  admitted: boolean;
  headers: Header[];
  /** Pass it to `settle` when the work ends. A ledger of version 0.1.0 sends none. */
  ticket: string;
  /** How long the work keeps its places, if it took any under a limit on concurrency. */
  holdMs: number | undefined;
}

/** Makes any call over a client's connection. It is for this package's own modules. */
export let callLedger: <Reply>(
  client: Client,
  call: (send: Send) => Promise<Reply>,
) => Promise<Reply>;

/** A connection to a ledger's replicas. It connects on first use. */
export class Client {
  readonly #connection: Connection;
  readonly #withdrawals: Withdrawals;
  readonly #underWay = new Set<Promise<unknown>>();

  static {
    callLedger = (client, call) => {
      const { replicas, resendForMs } = client.#connection;
      return client.#track(() => replicas.resend(resendForMs, call));
    };
  }

  constructor(urls: string | readonly string[], options: ClientOptions = {}) {
    const { resendForMs = 10_000, commitForMs = 600_000 } = options;
    const replicas = new Replicas(typeof urls === "string" ? urls.split(",") : urls, options);
    const reserves = new Places(MAX_RESERVES_IN_FLIGHT);
    this.#connection = { replicas, reserves, waiters: 0, resendForMs, commitForMs };
    this.#withdrawals = new Withdrawals(this.#connection);
  }

  /**
   * Runs the work unless its key was used before, and commits its response for replay.
   *
   * The hold is extended while the work runs. If the work throws, so does this, and the attempt is
   * abandoned unless the error went through `attempt.noEffect`. Otherwise it throws
   * `NotReservedError` when the work did not run, and `NotCommittedError` when it did.
   */
  once(request: Request, work: Work): Promise<Answer> {
    return this.#track(async () =>
      follow(await reserve(this.#connection, this.#withdrawals, toReserve(request)), work),
    );
  }

  /**
   * Runs work that has no key, unless a limit refuses it.
   *
   * The work keeps its places under limits on concurrency while it runs. However it ends, they are
   * freed, and the costs that it has set replace the estimates. If the work throws, so does this.
   * It throws `NotReservedError` when the ledger did not answer.
   */
  meter(request: KeylessRequest, work: Work): Promise<Answer> {
    return this.#track(async () => follow(await admit(this.#connection, toAdmit(request)), work));
  }

  /**
   * Charges the rate limits for a request that has no key. If `admitted`, add `headers` to your
   * response; otherwise send `response`. One whose reply is lost may be charged twice.
   */
  admit(request: KeylessRequest): Promise<Admission> {
    const { replicas, resendForMs } = this.#connection;
    return this.#track(async () => {
      const { admitted, headers, response, refusal, usage, ticket, hold } = await replicas.resend(
        resendForMs,
        (send) => send(Ledger.method.admit, toAdmit(request)),
      );
      return {
        admitted,
        headers: fromHeaders(headers),
        response: fromResponse(response),
        refusal,
        usage,
        ticket,
        holdMs: hold && durationMs(hold),
      };
    });
  }

  /** Replaces a ticket's estimates by the true costs, and frees its places. */
  settle({ ticket, costs }: { ticket: string; costs?: Costs }): Promise<void> {
    const { replicas, commitForMs } = this.#connection;
    return this.#track(async () => {
      const request = { ticket, costs: toAmounts(costs) };
      await replicas.resend(commitForMs, (send) => send(Ledger.method.settle, request), isNotFinal);
    });
  }

  /** Reads where a caller stands under its limits and quotas, and charges nothing. */
  getUsage(request: Pick<Request, "namespace" | "scope" | "attributes">): Promise<Usage[]> {
    return callLedger(this, async (send) => {
      const { namespace, scope, attributes } = toAdmit(request);
      return (await send(Ledger.method.getUsage, { namespace, scope, attributes })).usage;
    });
  }

  /** Gives back and takes quota claims, all or nothing. Unless `applied`, send `response`. */
  updateClaims(
    request: MessageInitShape<typeof UpdateClaimsRequestSchema>,
  ): Promise<Verdict & { applied: boolean }> {
    const { replicas, resendForMs } = this.#connection;
    return this.#track(async () => {
      const { applied, response, refusal, usage } = await replicas.resend(resendForMs, (send) =>
        send(Ledger.method.updateClaims, request),
      );
      return { applied, response: fromResponse(response), refusal, usage };
    });
  }

  /** Reads a key's record. Where there is none, the error's reason is NO_RECORD. */
  get(
    request: Pick<Request, "namespace" | "scope" | "key" | "method" | "path">,
  ): Promise<LedgerRecord | undefined> {
    return callLedger(this, async (send) => {
      const value = toReserve(request).key ?? {};
      return (await send(Ledger.method.get, { record: { case: "key", value } })).record;
    });
  }

  /** Makes up to 1,000 independent calls at once. The holds that they take are yours to extend. */
  batch(items: BatchItem[]): Promise<BatchResult[]> {
    return this.#track(() => batch(this.#connection, this.#withdrawals, items));
  }

  /** Waits for the calls and the work under way, so that no Commit is lost, and disconnects. */
  async close(): Promise<void> {
    while (this.#underWay.size > 0) await Promise.allSettled(this.#underWay);
    await this.#withdrawals.drain();
    this.#connection.replicas.close();
  }

  async #track<Result>(start: () => Promise<Result>): Promise<Result> {
    const call = start();
    this.#underWay.add(call);
    try {
      return await call;
    } finally {
      this.#underWay.delete(call);
    }
  }
}

/** Runs the work if the ledger's reply allows it. */
async function follow({ reply, hold }: Reserved, work: Work): Promise<Answer> {
  const { outcome, refusal, usage } = reply;
  const headers = fromHeaders(reply.headers);
  const response = hold
    ? await run(work, headers, hold, reply.record)
    : fromResponse(reply.response);
  response.headers.push(...headers);
  return { outcome, response, refusal, usage };
}
