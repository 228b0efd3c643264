// Holds a handler's response back until the ledger knows of it.

import type { ServerResponse } from "node:http";
import { type Header, MAX_RESPONSE_BYTES } from "../messages.js";
import type { Room } from "./budget.js";
import { Bytes } from "./bytes.js";
import { type Callback, keepSocketOpen, watchConnection } from "./connection.js";
import { beforeHead } from "./responses.js";

export interface Written {
  status: number;
  /** Those that the handler set. */
  headers: Header[];
  /** Undefined for a body that is not kept. */
  body: Buffer | undefined;
}

/**
 * `writeHead` sends nothing yet, so it is let through: `headersSent` then keeps an error handler
 * from writing a second response after the first.
 */
export class Capture {
  /** Resolves when the response has ended or cannot be kept, and with nothing if it broke off. */
  readonly written: Promise<Written | undefined>;
  readonly #response: ServerResponse;
  readonly #room: Room;
  readonly #inner: Pick<ServerResponse, "write" | "end">;
  readonly #endCallbacks: Callback[] = [];
  #resolve: (written?: Written) => void = () => {};
  #head: Omit<Written, "body"> = { status: 0, headers: [] };
  #body = new Bytes();
  #hasEnded = false;
  #isKept = true;
  #isHolding = true;
  #letSocketClose: Callback | undefined;

  constructor(response: ServerResponse, room: Room, graceMs: number) {
    this.#response = response;
    this.#room = room;
    this.#inner = { write: response.write, end: response.end };
    this.written = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    response.write = (...args: unknown[]) => this.#write(args);
    response.end = (...args: unknown[]) => this.#end(args);
    this.#watchHead();
    this.written.then(watchConnection(response, graceMs, () => this.#resolve()));
  }

  /** Whether the response is too large to keep, and the handlers are still writing it. */
  get isStreamingOn(): boolean {
    return !this.#isKept && !this.#hasEnded;
  }

  /** Sends what was held back, and lets the rest through. */
  send(): void {
    if (!this.#isHolding) return;
    const response = this.#response;
    const body = this.#body.view();
    this.#stopHolding();
    if (this.#hasEnded) {
      for (const callback of this.#endCallbacks) response.once("finish", callback);
      Reflect.apply(this.#inner.end, response, body.length > 0 ? [body] : []);
    } else if (body.length > 0 && Reflect.apply(this.#inner.write, response, [body])) {
      response.emit("drain");
    }
  }

  /** The response's head cannot be taken back, so its client gets a broken connection. */
  discard(): void {
    this.#stopHolding();
    this.#response.destroy();
  }

  #stopHolding(): void {
    this.#isHolding = false;
    this.#body = new Bytes();
    this.#room.giveBack();
    this.#letSocketClose?.();
  }

  #write(args: unknown[]): boolean {
    if (!this.#isHolding) return Reflect.apply(this.#inner.write, this.#response, args);
    const { length, callback } = this.#hold(args);
    if (this.#isKept && !this.#room.grow(length, () => this.#stopKeeping())) this.#stopKeeping();
    if (callback) process.nextTick(callback);
    return this.#isKept;
  }

  #end(args: unknown[]): ServerResponse {
    if (!this.#isHolding) return Reflect.apply(this.#inner.end, this.#response, args);
    const { callback } = this.#hold(args);
    if (callback) this.#endCallbacks.push(callback);
    this.#hasEnded = true;
    this.#room.finish();
    this.#letSocketClose ??= keepSocketOpen(this.#response);
    // An error handler can end a response that has failed halfway. Its status then comes too late
    // for the client, but it shows that the body is not whole.
    const hasFailed = this.#response.statusCode >= 500 && this.#head.status < 500;
    this.#resolve(hasFailed ? undefined : { ...this.#head, body: this.#body.view() });
    return this.#response;
  }

  #hold(args: unknown[]): { length: number; callback: Callback | undefined } {
    const response = this.#response;
    const [data, encoding] = args.filter((argument) => typeof argument !== "function");
    const callback = args.find((argument) => typeof argument === "function") as Callback;
    if (this.#hasEnded) return { length: 0, callback };
    const chunk = Buffer.from((data ?? "") as string, encoding as BufferEncoding);
    if (!response.headersSent) response.writeHead(response.statusCode);
    this.#body.append(chunk);
    if (this.#body.length > MAX_RESPONSE_BYTES) this.#stopKeeping();
    return { length: chunk.length, callback };
  }

  #stopKeeping(): void {
    this.#isKept = false;
    this.#resolve({ ...this.#head, body: undefined });
  }

  /** The head is read before earlier middleware, such as compression, changes it for other bytes. */
  #watchHead(): void {
    const response = this.#response;
    const values = (name: string) => [response.getHeader(name) ?? []].flat().map(String);
    const earlier = new Map(response.getHeaderNames().map((name) => [name, values(name)]));
    beforeHead(response, (status) => {
      // Earlier middleware runs again for a replay, and sets its own request id or CORS headers.
      const headers = response
        .getHeaderNames()
        .filter((name) => values(name).join("\n") !== earlier.get(name)?.join("\n"))
        .flatMap((name) => values(name).map((value): Header => [name, value]));
      this.#head = { status, headers };
    });
  }
}
