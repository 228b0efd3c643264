import type { MessageInitShape } from "@bufbuild/protobuf";
import { run, type Work } from "./attempt.js";
import { type BatchItem, type BatchResult, batch } from "./batch.js";
import {
  Ledger,
  Outcome,
  type Refusal,
  type UpdateClaimsRequestSchema,
  type Usage,
} from "./generated/semel/v1/ledger_pb.js";
import {
  fromHeaders,
  fromResponse,
  type Header,
  type Request,
  type Response,
  toAdmit,
  toReserve,
} from "./messages.js";
import { Places } from "./places.js";
import type { Tls } from "./replica.js";
import { type Connection, Replicas, type Send } from "./replicas.js";
import { MAX_RESERVES_IN_FLIGHT, reserve } from "./reserve.js";
import { Withdrawals } from "./withdrawals.js";

export interface ClientOptions {
  /** A bearer token, sent with every call. */
  token?: string;
  /** A private authority or a client certificate, for `https` URLs. */
  tls?: Tls;
  /**
   * How long a call is sent again while the ledger is unavailable. Default: 10 seconds.
   * However short this is, every replica is tried.
   */
  resendForMs?: number;
  /** The same for Commit and Release, whose loss leaves a key abandoned. Default: 10 minutes. */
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
    const { token, tls, resendForMs = 10_000, commitForMs = 600_000 } = options;
    const replicas = new Replicas(typeof urls === "string" ? urls.split(",") : urls, token, tls);
    const reserves = new Places(MAX_RESERVES_IN_FLIGHT);
    this.#connection = { replicas, reserves, resendForMs, commitForMs };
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
    return this.#track(async () => {
      const { reply, hold } = await reserve(
        this.#connection,
        this.#withdrawals,
        toReserve(request),
      );
      const { outcome, refusal, usage } = reply;
      const headers = fromHeaders(reply.headers);
      const response =
        hold || outcome === Outcome.EXEMPT
          ? await run(work, headers, hold, reply.record)
          : fromResponse(reply.response);
      response.headers.push(...headers);
      return { outcome, response, refusal, usage };
    });
  }

  /**
   * Charges the rate limits for a request that has no key. If `admitted`, add `headers` to your
   * response; otherwise send `response`. One whose reply is lost may be charged twice.
   */
  admit(
    request: Pick<Request, "namespace" | "scope" | "method" | "path" | "attributes" | "cost">,
  ): Promise<Verdict & { admitted: boolean; headers: Header[] }> {
    const { replicas, resendForMs } = this.#connection;
    return this.#track(async () => {
      const { admitted, headers, response, refusal, usage } = await replicas.resend(
        resendForMs,
        (send) => send(Ledger.method.admit, toAdmit(request)),
      );
      return {
        admitted,
        headers: fromHeaders(headers),
        response: fromResponse(response),
        refusal,
        usage,
      };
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
