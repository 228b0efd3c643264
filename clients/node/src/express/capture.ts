// Holds a handler's response back until the ledger knows of it.

import type { ServerResponse } from "node:http";
import { type Header, MAX_RESPONSE_BYTES, type WorkResponse } from "../messages.js";
import { endToEnd } from "./replay.js";

type Head = { status: number; headers: Header[] };
type Callback = () => void;

export interface Capture {
  /** Resolves when the response has ended, or has grown too large to keep. */
  written: Promise<Head & WorkResponse>;
  /** Sends what was held back, and lets the rest through. */
  send(): void;
}

/**
 * `writeHead` sends nothing yet, so it is let through: `headersSent` then keeps an error handler
 * from writing a second response after the first.
 */
export function capture(response: ServerResponse): Capture {
  const { writeHead, write, end } = response;
  const earlier = new Map(response.getHeaderNames().map((name) => [name, values(response, name)]));
  const chunks: Buffer[] = [];
  const endCallbacks: Callback[] = [];
  let head: Head = { status: response.statusCode, headers: [] };
  let length = 0;
  let hasEnded = false;
  let isSent = false;

  const written: Capture["written"] = new Promise((resolve) => {
    const hold = (args: unknown[]): Callback | undefined => {
      const [data, encoding] = args.filter((argument) => typeof argument !== "function");
      const chunk = Buffer.from((data ?? "") as string, encoding as BufferEncoding);
      if (!response.headersSent) response.writeHead(response.statusCode);
      if (!hasEnded) {
        chunks.push(chunk);
        length += chunk.length;
      }
      if (length > MAX_RESPONSE_BYTES) resolve({ ...head, bodyOmitted: true });
      return args.find((argument) => typeof argument === "function") as Callback | undefined;
    };

    response.write = (...args: unknown[]) => {
      if (isSent) return Reflect.apply(write, response, args);
      const callback = hold(args);
      if (callback) process.nextTick(callback);
      return length <= MAX_RESPONSE_BYTES;
    };

    response.end = (...args: unknown[]) => {
      if (isSent) return Reflect.apply(end, response, args);
      const callback = hold(args);
      if (callback) endCallbacks.push(callback);
      hasEnded = true;
      if (length <= MAX_RESPONSE_BYTES) resolve({ ...head, body: Buffer.concat(chunks) });
      return response;
    };
  });

  // The head is read before earlier middleware, such as compression, changes it for other bytes.
  response.writeHead = (status: number, ...rest: unknown[]) => {
    if (!response.headersSent) {
      setHeaders(response, rest.find((argument) => typeof argument === "object") ?? {});
      // Earlier middleware runs again for a replay, and sets its own request id or CORS headers.
      const own = response
        .getHeaderNames()
        .filter((name) => values(response, name).join("\n") !== earlier.get(name)?.join("\n"))
        .flatMap((name) => values(response, name).map((value): Header => [name, value]));
      head = { status: Number(status), headers: endToEnd(own) };
    }
    const reason = rest.filter((argument) => typeof argument === "string");
    return Reflect.apply(writeHead, response, [status, ...reason]);
  };

  const send = () => {
    if (isSent) return;
    isSent = true;
    const body = Buffer.concat(chunks.splice(0));
    if (hasEnded) {
      for (const callback of endCallbacks) response.once("finish", callback);
      Reflect.apply(end, response, body.length > 0 ? [body] : []);
    } else if (body.length > 0 && Reflect.apply(write, response, [body])) {
      response.emit("drain");
    }
  };
  return { written, send };
}

function values(response: ServerResponse, name: string): string[] {
  return [response.getHeader(name) ?? []].flat().map(String);
}

/** `writeHead` takes an object, or names and values by turns. */
function setHeaders(response: ServerResponse, headers: object): void {
  const list = Array.isArray(headers) ? headers : Object.entries(headers).flat();
  for (let at = 0; at < list.length; at += 2) response.removeHeader(list[at]);
  for (let at = 0; at < list.length; at += 2) response.appendHeader(list[at], list[at + 1]);
}
