// A request's own bytes. A parsed body would not do: JSON.parse makes two large amounts one.

import type { IncomingMessage } from "node:http";
import { Refusal } from "./refusal.js";

const keptBodies = new WeakMap<IncomingMessage, Buffer>();

/** For a body parser that comes before the middleware: `express.json({ verify: keepBody })`. */
export function keepBody(request: IncomingMessage, _response: unknown, body: Buffer): void {
  keptBodies.set(request, body);
}

/** The whole body, or at least `limit + 1` bytes of it. Whoever reads next still gets it all. */
export async function readBody(
  request: IncomingMessage & { body?: unknown },
  limit: number,
): Promise<Buffer> {
  const kept = keptBodies.get(request) ?? request.body;
  if (kept instanceof Buffer) return kept;
  if (request.readableDidRead) {
    throw new Error(
      "the request's body was read before idempotency(): " +
        "give its parser { verify: keepBody }, or put that parser later",
    );
  }
  return request.readableEnded ? Buffer.of() : peek(request, limit);
}

/** Never reads past the last byte, since a stream that has ended takes nothing back. */
function peek(request: IncomingMessage, limit: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let length = 0;
    const onClose = () => reject(new Refusal("bad_request", "The request's body broke off."));
    const take = () => {
      if (request.readableLength > 0) {
        length += request.readableLength;
        chunks.push(request.read());
      }
      if (!request.complete && length <= limit) return false;
      request.off("readable", take).off("close", onClose);
      const body = Buffer.concat(chunks);
      request.unshift(body);
      resolve(body);
      return true;
    };
    if (request.destroyed) return onClose();
    if (take()) return;
    // With no read under way, a new listener would start one later, and so end an empty body.
    request.read(0);
    request.on("readable", take).on("close", onClose);
  });
}
