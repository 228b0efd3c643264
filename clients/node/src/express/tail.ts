// Lets a response stream, and holds back only its end until the ledger knows what it cost.

import type { ServerResponse } from "node:http";
import { type Callback, keepSocketOpen, watchConnection } from "./connection.js";

/** A client that has its whole response then finds its costs counted and its place free. */
export class Tail {
  /** Resolves when the handlers have ended the response, or are not going to. */
  readonly ended: Promise<void>;
  #sendEnd: Callback | undefined;
  #isHolding = true;

  constructor(response: ServerResponse, graceMs: number) {
    const { end } = response;
    let noteEnd: Callback = () => {};
    this.ended = new Promise((resolve) => {
      noteEnd = resolve;
    });
    this.ended.then(watchConnection(response, graceMs, noteEnd));
    response.end = (...args: unknown[]) => {
      if (!this.#isHolding) return Reflect.apply(end, response, args);
      if (this.#sendEnd) return response;
      // `headersSent` keeps an error handler from writing a second response after this one.
      if (!response.headersSent) response.writeHead(response.statusCode);
      const letSocketClose = keepSocketOpen(response);
      this.#sendEnd = () => {
        letSocketClose();
        Reflect.apply(end, response, args);
      };
      noteEnd();
      return response;
    };
  }

  send(): void {
    if (!this.#isHolding) return;
    this.#isHolding = false;
    this.#sendEnd?.();
  }
}
