// The ledger's responses, sent over HTTP.

import type { ServerResponse } from "node:http";
import type { Header, Response } from "../messages.js";

/** Those of one hop, and cookies, which belong to one session while a scope can have many. */
const NEVER_REPLAYED = [
  "connection",
  "keep-alive",
  "proxy-authenticate",
  "proxy-authorization",
  "proxy-connection",
  "set-cookie",
  "te",
  "trailer",
  "transfer-encoding",
  "upgrade",
];

export function endToEnd(headers: Header[]): Header[] {
  const named = headers
    .filter(([name]) => name.toLowerCase() === "connection")
    .flatMap(([, value]) => value.toLowerCase().split(/\s*,\s*/));
  const dropped = new Set([...NEVER_REPLAYED, ...named]);
  return headers.filter(([name]) => !dropped.has(name.toLowerCase()));
}

/**
 * A replay or a refusal. It may have been committed by an operator or by another kind of client,
 * so nothing in it is trusted to frame the message.
 */
export function respond(response: ServerResponse, { status, headers, body }: Response): void {
  response.statusCode = status === 0 ? 200 : status >= 200 && status < 1000 ? status : 500;
  const sendable = endToEnd(headers).filter(([name]) => name.toLowerCase() !== "content-length");
  for (const [name] of sendable) response.removeHeader(name);
  appendHeaders(response, sendable);
  response.end(body);
}

/** Leaves out any that HTTP cannot carry. */
export function appendHeaders(response: ServerResponse, headers: Header[]): void {
  for (const [name, text] of headers) {
    const value = /[\u0100-\uffff]/.test(text) ? Buffer.from(text).toString("latin1") : text;
    if (/^[\w!#$%&'*+.^`|~-]+$/.test(name) && /^[\t -~\x80-\xff]*$/.test(value)) {
      response.appendHeader(name, value);
    }
  }
}
