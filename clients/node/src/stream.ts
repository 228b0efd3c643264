// One call of `Ledger.Stream`, which carries many callers' calls.

import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { type ClientDuplexStream, status } from "@grpc/grpc-js";
import { fromFailure, LedgerError } from "./errors.js";

/** A stream closes after one whole period without a call, since it keeps the process alive. */
const IDLE_MS = 1000;
/** A message takes no more calls once it has this many bytes. */
const FULL_MESSAGE_BYTES = 64 << 10;
/** Node fires a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

// The field numbers in ledger.proto. Requests and replies pass through here already encoded.
const REQUEST = { calls: 1 };
const CALL = { id: 1, timeout: 2, traceparent: 3, tracestate: 4 };
const DURATION = { seconds: 1 };
const RESPONSE = { answers: 1, closing: 2 };
const ANSWER = { id: 1, failureDetails: 2, failure: 4 };

export interface Call {
  /** The number of the request's field in `StreamRequest.Call`, if a stream can carry it. */
  streamField: number | undefined;
  path: string;
  message: Buffer;
  timeoutMs: number;
  /** The headers that carry the caller's trace. */
  trace: Record<string, string>;
}

interface Caller {
  field: number;
  resolve(reply: Uint8Array): void;
  reject(error: LedgerError): void;
  timer: NodeJS.Timeout;
}

export class Stream {
  /** A closed stream takes no more calls, but may still bring answers. */
  phase: "opening" | "open" | "closed" = "opening";
  hasOpened = false;
  readonly #duplex: ClientDuplexStream<Buffer, Buffer>;
  readonly #unanswered = new Map<number, Caller>();
  readonly #idleCheck = setInterval(() => this.#closeIfIdle(), IDLE_MS).unref();
  #isIdle = false;
  #lastId = 0;
  #unsent: Uint8Array[] = [];
  #unsentBytes = 0;

  constructor(duplex: ClientDuplexStream<Buffer, Buffer>) {
    this.#duplex = duplex;
    duplex.on("data", (message: Buffer) => this.#receive(message));
    duplex.on("end", () => this.#end("no more answers"));
    duplex.on("error", (error) => this.#end(error.message));
  }

  /** Returns the encoded reply. The stream must be open. */
  send(field: number, { message, timeoutMs: askedMs, trace }: Call): Promise<Uint8Array> {
    const timeoutMs = Math.min(Math.max(askedMs, 0), MAX_TIMER_MS);
    this.#lastId = (this.#lastId + 1) >>> 0;
    this.#isIdle = false;
    const id = this.#lastId;
    const call = new BinaryWriter().tag(REQUEST.calls, WireType.LengthDelimited).fork();
    call.tag(CALL.id, WireType.Varint).uint32(id);
    call.tag(CALL.timeout, WireType.LengthDelimited).fork();
    call.tag(DURATION.seconds, WireType.Varint).uint32(Math.floor(timeoutMs / 1000));
    call.join();
    for (const name of ["traceparent", "tracestate"] as const) {
      if (trace[name]) call.tag(CALL[name], WireType.LengthDelimited).string(trace[name]);
    }
    this.#queue(call.tag(field, WireType.LengthDelimited).bytes(message).join().finish());

    return new Promise((resolve, reject) => {
      const late = "the ledger did not answer in time";
      const giveUp = () => this.#take(id)?.reject(new LedgerError(late, status.DEADLINE_EXCEEDED));
      this.#unanswered.set(id, { field, resolve, reject, timer: setTimeout(giveUp, timeoutMs) });
    });
  }

  close(): void {
    if (this.phase === "closed") return;
    this.#flush();
    this.phase = "closed";
    this.#duplex.end();
  }

  /** Fails the calls that have no answer yet. */
  cancel(): void {
    this.#end("it was cancelled");
  }

  /** The calls that one turn of the event loop makes go out in one message. */
  #queue(call: Uint8Array): void {
    if (this.#unsent.push(call) === 1) setImmediate(() => this.#flush());
    this.#unsentBytes += call.length;
    if (this.#unsentBytes >= FULL_MESSAGE_BYTES) this.#flush();
  }

  #flush(): void {
    if (this.#unsent.length > 0 && this.phase === "open") {
      this.#duplex.write(Buffer.concat(this.#unsent));
    }
    this.#unsent = [];
    this.#unsentBytes = 0;
  }

  #receive(message: Buffer): void {
    if (this.phase === "opening") {
      this.phase = "open";
      this.hasOpened = true;
    }
    try {
      const reader = new BinaryReader(message);
      while (reader.pos < reader.len) {
        const [number, type] = reader.tag();
        if (number === RESPONSE.answers) this.#deliver(new BinaryReader(reader.bytes()));
        else if (number !== RESPONSE.closing) reader.skip(type);
        else if (reader.bool()) this.close();
      }
    } catch (error) {
      this.#end(String(error));
    }
  }

  #deliver(answer: BinaryReader): void {
    let id = 0;
    const fields = new Map<number, Uint8Array>();
    while (answer.pos < answer.len) {
      const [number, type] = answer.tag();
      if (number === ANSWER.id) id = answer.uint32();
      else if (type === WireType.LengthDelimited) fields.set(number, answer.bytes());
      else answer.skip(type);
    }
    const caller = this.#take(id);
    if (!caller) return;
    const reply = fields.get(caller.field);
    if (reply) caller.resolve(reply);
    else caller.reject(fromFailure(fields.get(ANSWER.failure), fields.get(ANSWER.failureDetails)));
  }

  #take(id: number): Caller | undefined {
    const caller = this.#unanswered.get(id);
    this.#unanswered.delete(id);
    clearTimeout(caller?.timer);
    return caller;
  }

  #closeIfIdle(): void {
    if (this.#isIdle) {
      if (this.#unanswered.size === 0) this.cancel();
      else this.close();
    }
    this.#isIdle = true;
  }

  /** Whatever ended the stream, it says nothing of any one call, so each may be sent again. */
  #end(why: string): void {
    this.phase = "closed";
    clearInterval(this.#idleCheck);
    this.#duplex.cancel();
    for (const id of this.#unanswered.keys()) {
      this.#take(id)?.reject(new LedgerError(`the stream ended: ${why}`, status.UNAVAILABLE));
    }
  }
}
