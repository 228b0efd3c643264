// The ledger's responses, sent over HTTP.

import type { ServerResponse } from "node:http";
import { finished } from "node:stream";
import type { Header, Response } from "../messages.js";
import { Refusal } from "../refusal.js";
import type { Room } from "./budget.js";
import { NO_EFFECT } from "./endings.js";
import { HEADER_NAME, items, without } from "./headers.js";

/** With this header, an application states the true costs of a request. */
export const COST = "semel-cost";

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
  NO_EFFECT,
  COST,
];

/** What earlier middleware has put in these lists stays. Its other headers are replaced. */
const MERGED = ["vary", "access-control-expose-headers"];

/** An answer this small is part of what a connection costs. */
const SMALL_ANSWER_BYTES = 16 << 10;

export function replayable(headers: Header[]): Header[] {
  return without(headers, [...NEVER_REPLAYED, ...items(headers, "connection")]);
}

/**
 * A replay or a refusal. It may have been committed by an operator or by another kind of client,
 * so nothing in it is trusted to frame the message.
 */
export function respond(response: ServerResponse, { status, headers, body }: Response): void {
  response.statusCode = status === 0 ? 200 : status >= 200 && status < 600 ? status : 500;
  const sendable = without(replayable(headers), ["content-length"]);
  for (const [name] of without(sendable, MERGED)) response.removeHeader(name);
  appendHeaders(response, sendable);
  response.end(body);
}

/** A client that is too slow to read a large answer has it cut off, and can ask again. */
export function makeRoomFor(body: Buffer, response: ServerResponse, room: Room, ms: number): void {
  if (body.length <= SMALL_ANSWER_BYTES) return;
  const cutOff = () => response.destroy();
  if (!room.grow(body.length, cutOff)) throw Refusal.overloaded();
  const timeout = setTimeout(cutOff, ms).unref();
  finished(response, () => {
    clearTimeout(timeout);
    room.giveBack();
  });
}

/** Leaves out any that HTTP cannot carry. */
export function appendHeaders(response: ServerResponse, headers: Header[]): void {
  for (const [name, text] of headers) {
    const value = /[\u0100-\uffff]/.test(text) ? Buffer.from(text).toString("latin1") : text;
    if (HEADER_NAME.test(name) && /^[\t -~\x80-\xff]*$/.test(value)) {
      response.appendHeader(name, value);
    }
  }
}

/** Calls the listener when the application has set its headers, and they can still be changed. */
export function beforeHead(response: ServerResponse, listener: (status: number) => void): void {
  const { writeHead } = response;
  response.writeHead = (status: number, ...rest: unknown[]) => {
    if (!response.headersSent) {
      setHeaders(response, rest.find((argument) => typeof argument === "object") ?? {});
      listener(Number(status));
    }
    const reason = rest.filter((argument) => typeof argument === "string");
    return Reflect.apply(writeHead, response, [status, ...reason]);
  };
}

/** `writeHead` takes an object, a list of pairs, or names and values by turns. */
function setHeaders(response: ServerResponse, headers: object): void {
  const given = Array.isArray(headers) ? headers : Object.entries(headers);
  const list = Array.isArray(given[0]) ? given.flat() : given;
  for (let at = 0; at < list.length; at += 2) response.removeHeader(list[at]);
  for (let at = 0; at < list.length; at += 2) response.appendHeader(list[at], list[at + 1]);
}
