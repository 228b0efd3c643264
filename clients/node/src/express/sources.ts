// Where a request's key, scope and attributes come from, as the gateway's flags write it.

import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import type { BlockList } from "node:net";
import type { Header } from "../messages.js";
import { Refusal } from "../refusal.js";
import { clientAddress } from "./address.js";
import { headerName, type List, values } from "./headers.js";
import { queryValues } from "./path.js";
import { type Json, Pointer } from "./pointer.js";

/** The longest scope or attribute that the ledger takes. */
const MAX_VALUE_BYTES = 512;

/** A Structured Field string has printable ASCII only, and escapes only quotes and backslashes. */
const QUOTED_STRING = /^"((?:[ !#-[\]-~]|\\["\\])*)"$/;

const KINDS =
  "header:NAME, cookie:NAME, query:NAME, json:POINTER, length:POINTER, address and const:TEXT";

/** What sources read. */
export interface Facts {
  headers: Header[];
  query: string;
  peer: string;
  trustedProxies: BlockList;
  json: Json | undefined;
}

type Source = (facts: Facts) => Buffer | undefined;

/** A list, of which the first that is present and not empty wins. */
export class Sources {
  readonly readsBody: boolean;
  readonly #sources: Source[];

  constructor(written: List) {
    const text = typeof written === "string" ? written : written.join();
    const parts = text.split(",").map((source) => source.trim().split(":"));
    this.#sources = parts.map(([kind = "", ...rest]) => this.source(kind, rest.join(":")));
    this.readsBody = parts.some(([kind]) => kind === "json" || kind === "length");
  }

  find(facts: Facts): string | undefined {
    for (const source of this.#sources) {
      const value = source(facts);
      if (value?.length) return this.asText(value);
    }
    return undefined;
  }

  protected asText(value: Buffer): string {
    return fit(value);
  }

  protected source(kind: string, argument: string): Source {
    if (kind === "address" && !argument) {
      return (facts) => toBytes(clientAddress(facts.peer, facts.headers, facts.trustedProxies));
    }
    switch (argument && kind) {
      case "header":
        headerName(argument);
        return ({ headers }) => toBytes(onlyHeader(headers, argument));
      case "cookie":
        return ({ headers }) => toBytes(only(cookies(headers, argument), `the cookie ${argument}`));
      case "query":
        return ({ query }) =>
          toBytes(only(queryValues(query, argument), `the query field ${argument}`));
      case "json":
      case "length": {
        const pointer = new Pointer(argument);
        return (facts) => pointer[kind === "json" ? "text" : "length"](onlyJson(facts));
      }
      case "const":
        return () => Buffer.from(argument);
      default:
        throw new TypeError(`"${kind}:${argument}" is none of ${KINDS}`);
    }
  }
}

/** A key is never hashed: the ledger judges its length and characters. */
export class KeySources extends Sources {
  protected override asText(value: Buffer): string {
    if (!isUtf8(value)) throw new Refusal("idempotency_key_invalid", "The key is not UTF-8.");
    return value.toString();
  }

  protected override source(kind: string, argument: string): Source {
    if (["const", "address", "length"].includes(kind)) {
      throw new TypeError(`${kind} cannot be a key's source: different requests would share it`);
    }
    const source = super.source(kind, argument);
    return kind === "header" ? ({ headers }) => toBytes(keyIn(headers, argument)) : source;
  }
}

export function onlyHeader(headers: Header[], name: string): string | undefined {
  return only(values(headers, name), `the header ${name}`);
}

/** A function's scope or attribute. It may come from a JSON body, where an object is no value. */
export function toValue(value: unknown): string | undefined {
  if (!["string", "number", "bigint", "boolean"].includes(typeof value)) return undefined;
  return fit(Buffer.from(String(value))) || undefined;
}

/** A value that is too long for the ledger, or is not UTF-8, becomes its digest. */
function fit(value: Buffer): string {
  return value.length <= MAX_VALUE_BYTES && isUtf8(value)
    ? value.toString()
    : `sha256:${createHash("sha256").update(value).digest("hex")}`;
}

/** The one value of something. Where values differ, the application might believe another. */
function only(found: string[], what: string): string | undefined {
  if (new Set(found).size > 1) {
    throw Refusal.ambiguous(`The request has different values for ${what}.`);
  }
  return found[0];
}

/**
 * Refuses JSON in which a parser that obeys the Content-Type could find other values. As a form,
 * `{"amount":1,"note":"&amount=999&"}` has an amount of 999. In UTF-7, `+AGE-mount` is `amount`,
 * and parsers ignore any punctuation in that charset's name.
 */
function onlyJson({ headers, json }: Facts): Json | undefined {
  if (json === undefined) return undefined;
  const type = values(headers, "content-type").join().toLowerCase();
  const letters = type.replace(/[^a-z\d]/g, "");
  const isForm = letters.includes("xwwwformurlencoded") && (json.first + json.rest).includes("&");
  if (isForm || letters.includes("utf7")) {
    throw Refusal.ambiguous("Send a JSON body as application/json, in UTF-8.");
  }
  return json;
}

/** Bare, or a quoted string as the IETF's Idempotency-Key draft has it. */
function keyIn(headers: Header[], name: string): string | undefined {
  const invalid = (problem: string) =>
    new Refusal("idempotency_key_invalid", `The header ${name} ${problem}.`);
  const keys = values(headers, name).map((line) => {
    if (!line.startsWith('"')) return line;
    const quoted = QUOTED_STRING.exec(line)?.[1];
    if (quoted === undefined) throw invalid("is not one quoted string of ASCII");
    return quoted.replace(/\\(.)/g, "$1");
  });
  if (new Set(keys).size > 1) throw invalid("has two different keys");
  return keys[0];
}

function cookies(headers: Header[], wanted: string): string[] {
  const pairs = values(headers, "cookie").flatMap((line) => line.split(";"));
  return pairs.flatMap((pair) => {
    const [name = "", ...rest] = pair.split("=");
    if (rest.length === 0 || trimBlanks(name) !== wanted) return [];
    return [trimBlanks(rest.join("=")).replace(/^"(.*)"$/, "$1")];
  });
}

/** `trim` would also take the byte 0xA0, in which a UTF-8 character can end. */
function trimBlanks(text: string): string {
  return /[^ \t](.*[^ \t])?/s.exec(text)?.[0] ?? "";
}

function toBytes(text: string | undefined): Buffer | undefined {
  return text === undefined ? undefined : Buffer.from(text, "latin1");
}
