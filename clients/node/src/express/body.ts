// A request's own bytes. A parsed body would not do: JSON.parse makes two large amounts one.

import type { IncomingMessage } from "node:http";
import { Refusal } from "../refusal.js";
import { Room } from "./budget.js";
import { Bytes } from "./bytes.js";
import type { Settings } from "./options.js";
import { type Json, mayHaveMembers, splitJson } from "./pointer.js";

const keptBodies = new WeakMap<IncomingMessage, Buffer>();

/** For a body parser that comes before the middleware: `express.json({ verify: keepBody })`. */
export function keepBody(request: IncomingMessage, _response: unknown, body: Buffer): void {
  keptBodies.set(request, body);
}

/** Reads no more of a body than is needed. Whoever reads the request next still gets it all. */
export class Body {
  readonly room: Room;
  /** The bytes that were read and put back, which have their room already. */
  #counted = 0;
  #hasPeeked = false;

  constructor(
    private readonly request: IncomingMessage & { body?: unknown },
    private readonly settings: Settings,
  ) {
    this.room = new Room(settings.clientBudget);
  }

  /** Undefined for a body that is over the limit. */
  async whole(): Promise<Buffer | undefined> {
    const body = await this.#read(() => false);
    return body.length > this.settings.maxBodyBytes ? undefined : body;
  }

  /** Undefined for a body that is not JSON. One that does not even start as JSON streams. */
  async json(): Promise<Json | undefined> {
    const start = await this.#read((bytes) => mayHaveMembers(bytes) !== undefined);
    if (!mayHaveMembers(start)) return undefined;
    const body = await this.whole();
    if (!body) throw Refusal.bodyTooLarge(this.settings.maxBodyBytes);
    return splitJson(body);
  }

  async #read(isEnough: (start: Buffer) => boolean): Promise<Buffer> {
    const { request } = this;
    const kept = keptBodies.get(request) ?? request.body;
    if (kept instanceof Buffer) return kept;
    // One of the options' functions may have taken the bytes that were put back.
    if (this.#hasPeeked ? request.readableEnded && this.#counted > 0 : request.readableDidRead) {
      throw new Error(
        "the request's body was read before idempotency(): " +
          "give its parser { verify: keepBody }, or put that parser later",
      );
    }
    this.#hasPeeked = true;
    return request.readableEnded ? Buffer.of() : this.#peek(isEnough);
  }

  /** Never reads past the last byte, since a stream that has ended takes nothing back. */
  #peek(isEnough: (start: Buffer) => boolean): Promise<Buffer> {
    const { request, room } = this;
    const { maxBodyBytes, clientTimeoutMs } = this.settings;
    return new Promise((resolve, reject) => {
      const bytes = new Bytes();
      const stop = (refusal?: Refusal) => {
        clearTimeout(timeout);
        request.off("readable", take).off("close", onClose);
        room.finish();
        if (refusal) {
          reject(refusal);
        } else {
          request.unshift(bytes.view());
          resolve(bytes.view());
        }
        return true;
      };
      const onClose = () => stop(new Refusal("bad_request", "The request's body broke off."));
      const onNoRoom = () => stop(Refusal.overloaded());
      const timeout = setTimeout(() => {
        stop(new Refusal("request_timeout", "The request's body did not arrive in time."));
      }, clientTimeoutMs);

      const take = (): boolean => {
        if (request.readableLength > 0) bytes.append(request.read());
        // The chunk that passes the limit is the last, and is let off its excess.
        const counted = Math.min(bytes.length, maxBodyBytes);
        if (!room.grow(counted - this.#counted, onNoRoom)) return onNoRoom();
        this.#counted = counted;
        const isDone = request.complete || bytes.length > maxBodyBytes || isEnough(bytes.view());
        return isDone && stop();
      };
      if (request.destroyed ? onClose() : take()) return;
      // With no read under way, a new listener would start one later, and so end an empty body.
      request.read(0);
      request.on("readable", take).on("close", onClose);
    });
  }
}
