// Headers as pairs of text, with one character for each byte.

import type { IncomingMessage } from "node:http";
import type { Header } from "../messages.js";

export const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

/** Each line of the request's headers, with its name in lower case. */
export function requestHeaders(request: IncomingMessage): Header[] {
  // Adapters for serverless hosts, and earlier middleware, set `headers` alone.
  const byName = { ...request.headers, ...request.headersDistinct };
  return Object.entries(byName).flatMap(([name, lines]) =>
    [lines ?? []].flat().map((line): Header => [name.toLowerCase(), line]),
  );
}

export function values(headers: Header[], name: string): string[] {
  const wanted = name.toLowerCase();
  return headers.filter(([other]) => other.toLowerCase() === wanted).map(([, value]) => value);
}

/** The items of a comma-separated header, over all its lines and in lower case. */
export function items(headers: Header[], name: string): string[] {
  return listed(values(headers, name).join().toLowerCase());
}

export function without(headers: Header[], names: readonly string[]): Header[] {
  return headers.filter(([name]) => !names.includes(name.toLowerCase()));
}

export function varyingBy(headers: Header[], name: string): Header[] {
  const isListed = items(headers, "vary").includes(name.toLowerCase());
  return isListed ? headers : [...headers, ["Vary", name]];
}

export function headerName(name: string): string {
  if (!HEADER_NAME.test(name)) throw new TypeError(`"${name}" is no header name`);
  return name;
}

/** A list may be written as text with commas. */
export type List = string | readonly string[];

export function listed(given: List): string[] {
  const all = typeof given === "string" ? given.split(",") : given;
  return all.map((item) => item.trim()).filter((item) => item !== "");
}
