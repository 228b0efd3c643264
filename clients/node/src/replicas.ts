// Sends a call again, from replica to replica, until one answers.

import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { Metadata } from "@grpc/grpc-js";
import { context, propagation } from "@opentelemetry/api";
import { isPassing } from "./errors.js";
import { StreamRequest_CallSchema } from "./generated/semel/v1/ledger_pb.js";
import type { Places } from "./places.js";
import { Replica, type Tls } from "./replica.js";

/** How long one replica has to answer, on top of any wait that the call asks for. */
const ANSWER_TIMEOUT_MS = 10_000;
const FIRST_BACKOFF_MS = 25;
const MAX_BACKOFF_MS = 1000;

/** The number of the field of `StreamRequest.Call` that holds each type of message. */
const STREAM_FIELDS = new Map(
  StreamRequest_CallSchema.fields.map((field) => [field.message, field.number]),
);

type Method<Input, Output> = DescMethod & { input: Input; output: Output };

/** Makes one call, to the replica whose turn it is. */
export type Send = <Input extends DescMessage, Output extends DescMessage>(
  method: Method<Input, Output>,
  message: MessageInitShape<Input>,
  waitMs?: number,
) => Promise<MessageShape<Output>>;

export interface Transport {
  /** A bearer token, sent with every call. */
  token?: string;
  /** A private authority or a client certificate, for `https` URLs. */
  tls?: Tls;
  /**
   * Whether a busy client's calls share one stream, which costs less than a unary call for each.
   * Turn this off behind a proxy that should balance each call. Default: true.
   */
  stream?: boolean;
}

export class Replicas {
  readonly #replicas: Replica[];
  readonly #usesStream: boolean;
  /** Calls stay with one replica until it fails, so a dead one is not met on every round. */
  #current: number;
  #isClosed = false;

  constructor(urls: readonly string[], { token, tls, stream = true }: Transport) {
    const authorization = new Metadata();
    if (urls.length === 0) throw new TypeError("no replica was given");
    if (token !== undefined) {
      // Checked here because grpc-js would quote the token in its error.
      if (!/^[ -~]+$/.test(token.trim())) throw new TypeError("the token is not printable ASCII");
      authorization.set("authorization", `Bearer ${token.trim()}`);
    }
    this.#replicas = urls.map((url) => new Replica(url, tls, authorization));
    this.#usesStream = stream;
    this.#current = randomInt(urls.length);
  }

  /** Repeats `call` until it gets a lasting answer or `resendForMs` has passed. */
  async resend<Reply>(
    resendForMs: number,
    call: (send: Send) => Promise<Reply>,
    isResent = isPassing,
  ): Promise<Reply> {
    const count = this.#replicas.length;
    const started = performance.now();
    let index = this.#current;
    let backoffMs = FIRST_BACKOFF_MS;
    for (let failures = 1; ; failures++) {
      if (this.#isClosed) throw new Error("the client is closed");
      try {
        // A call is resent as a unary call, which a proxy can send to another replica.
        const mayStream = this.#usesStream && failures === 1;
        return await call(this.#sendTo(this.#replicas[index] as Replica, mayStream));
      } catch (error) {
        if (!isResent(error)) throw error;
        const next = (index + 1) % count;
        if (this.#current === index) this.#current = next;
        index = next;

        // The first is tried twice, since one address may stand for many replicas.
        if (failures > count && performance.now() - started >= resendForMs) throw error;
        if (failures >= count) {
          const jitteredMs = backoffMs * (0.5 + Math.random() / 2);
          await sleep(Math.max(jitteredMs, Math.min(error.retryAfterMs, resendForMs)));
          backoffMs = Math.min(backoffMs * 2, MAX_BACKOFF_MS);
        }
      }
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const replica of this.#replicas) replica.close();
  }

  #sendTo(replica: Replica, mayStream: boolean): Send {
    return async (method, message, waitMs = 0) => {
      const trace = {};
      propagation.inject(context.active(), trace);
      const reply = await replica.send({
        streamField: mayStream ? STREAM_FIELDS.get(method.input) : undefined,
        path: `/${method.parent.typeName}/${method.name}`,
        message: Buffer.from(toBinary(method.input, create(method.input, message))),
        timeoutMs: waitMs + ANSWER_TIMEOUT_MS,
        trace,
      });
      return fromBinary(method.output, reply);
    };
  }
}

/** The replicas, and how long each kind of call is sent again. */
export interface Connection {
  replicas: Replicas;
  reserves: Places;
  /** How many of the Reserves in flight may be waiting for another attempt. */
  waiters: number;
  resendForMs: number;
  commitForMs: number;
}
