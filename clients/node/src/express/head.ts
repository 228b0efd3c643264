// A request's key, path and attributes, read as the gateway reads them.

import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { Refusal } from "./refusal.js";

const MAX_VALUE_BYTES = 512;

/** Bare, or a quoted string as the IETF's draft has it. The ledger judges the rest. */
export function readKey(request: IncomingMessage, header: string): string | undefined {
  const invalid = (problem: string) =>
    new Refusal("idempotency_key_invalid", `The header ${header} ${problem}.`);
  const keys = lines(request, header).map((line) => {
    const bytes = Buffer.from(line, "latin1");
    if (!isUtf8(bytes)) throw invalid("is not UTF-8");
    const text = bytes.toString();
    if (!text.startsWith('"')) return text;
    if (!/^"(?:[^"\\]|\\["\\])*"$/.test(text)) throw invalid("is not one quoted string");
    return text.slice(1, -1).replace(/\\(.)/g, "$1");
  });
  if (new Set(keys).size > 1) throw invalid("has two different keys");
  return keys[0];
}

export function readContentType(request: IncomingMessage): string | undefined {
  const types = lines(request, "content-type");
  if (new Set(types).size > 1) {
    const message = "The request has different values for the header content-type.";
    throw new Refusal("ambiguous_request", message);
  }
  return types[0];
}

function lines(request: IncomingMessage, header: string): string[] {
  const name = header.toLowerCase();
  // Adapters for serverless hosts, and earlier middleware, set `headers` alone.
  return request.headersDistinct[name] ?? [request.headers[name] ?? []].flat();
}

/**
 * The path in one spelling, with its query as it came. Express decodes parameters, so without this
 * `/shops/%37` would run again what `/shops/7` has done.
 */
export function canonicalPath(url: string, allowAmbiguous: boolean): string {
  const ambiguous = (what: string) =>
    new Refusal("ambiguous_request", `The path must not have ${what}.`);
  const [, path = "", query = ""] = /^(?:\w+:\/\/[^/?#]*)?([^?#]*)([^#]*)/.exec(url) ?? [];
  if (!path.startsWith("/")) {
    throw new Refusal("ambiguous_request", "The path must start with a slash.");
  }
  if (!allowAmbiguous && /\/\/|;|\\|%2f|%5c/i.test(path)) {
    throw ambiguous("a doubled or encoded slash, a backslash or a semicolon");
  }
  const segments = path.split("/").map((encoded) => {
    const segment = encoded.replace(/%([\da-f]{2})/gi, (_, hex) =>
      String.fromCharCode(Number.parseInt(hex, 16)),
    );
    if (/(^|[/\\])\.\.?($|[/\\;])/.test(segment) || segment.includes("\0")) {
      throw ambiguous("a dot segment or a NUL");
    }
    return segment.replace(
      /[^\w.~!$&'()*+,;=:@-]/g,
      (byte) => `%${Buffer.from(byte, "latin1").toString("hex").toUpperCase()}`,
    );
  });
  return segments.join("/") + query;
}

/** A scope or an attribute. It may come from a JSON body, where an object is no value at all. */
export function toValue(value: unknown): string | undefined {
  if (!["string", "number", "bigint", "boolean"].includes(typeof value)) return undefined;
  const text = String(value);
  return Buffer.byteLength(text) > MAX_VALUE_BYTES
    ? `sha256:${createHash("sha256").update(text).digest("hex")}`
    : text || undefined;
}
