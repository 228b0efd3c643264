// Finds one value in a JSON body, as it was written: an amount never passes through a float.

import { isUtf8 } from "node:buffer";
import { Refusal } from "../refusal.js";

const BYTE_ORDER_MARK = "\xef\xbb\xbf";

/** A body that is still blank after this much is taken for JSON. */
const MAX_LEADING_BYTES = 1024;

/**
 * Whether a body that starts so can hold anything to point at, or undefined until that shows.
 * Content-Type is not asked, as many applications parse a body whatever it says.
 */
export function mayHaveMembers(start: Buffer): boolean | undefined {
  const text = start.toString("latin1", 0, MAX_LEADING_BYTES);
  if (BYTE_ORDER_MARK.startsWith(text)) return undefined;
  const first = withoutMark(text).trimStart()[0];
  if (first === undefined) return start.length >= MAX_LEADING_BYTES || undefined;
  return first === "{" || first === "[";
}

/** A body with one character for each byte. */
export interface Json {
  /** The valid object or array with which the body starts. */
  first: string;
  rest: string;
}

/** Undefined for a body that does not start with a valid object or array. */
export function splitJson(body: Buffer): Json | undefined {
  const text = withoutMark(body.toString("latin1")).replace(/^[ \t\r\n]+/, "");
  let end = 0;
  for (const at of partEnds(text)) end = at + 1;
  try {
    JSON.parse(text.slice(0, end));
    return { first: text.slice(0, end), rest: text.slice(end) };
  } catch {
    return undefined;
  }
}

/** An RFC 6901 pointer, into what `splitJson` returns. */
export class Pointer {
  readonly #steps: string[];

  constructor(pointer: string) {
    const [first, ...steps] = pointer.split("/");
    if (first !== "") throw new TypeError(`a JSON pointer starts with a slash: /${pointer}`);
    this.#steps = steps.map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
  }

  /** A string's content, or a number's or boolean's text. */
  text(json: Json | undefined): Buffer | undefined {
    const value = this.#find(json);
    if (value === undefined || /^[{[n]/.test(value)) return undefined;
    if (!value.startsWith('"')) return Buffer.from(value);
    const text = decodeString(value);
    const isWellFormed = isUtf8(Buffer.from(value, "latin1")) && !/\p{Surrogate}/u.test(text);
    return isWellFormed ? Buffer.from(text) : undefined;
  }

  length(json: Json | undefined): Buffer | undefined {
    const value = this.#find(json);
    if (!value?.startsWith("[")) return undefined;
    let count = 0;
    for (const _ of parts(value)) count++;
    return Buffer.from(String(count));
  }

  #find(json: Json | undefined): string | undefined {
    if (!json) return undefined;
    let value: string | undefined = json.first;
    for (const step of this.#steps) {
      if (value?.startsWith("{")) value = member(value, step);
      else if (value?.startsWith("[") && /^\d+$/.test(step)) value = element(value, Number(step));
      else return undefined;
    }
    // Such a body is not valid JSON, but some parsers would find the value in it all the same.
    if (value !== undefined && /[^ \t\r\n]/.test(json.rest)) {
      throw Refusal.ambiguous("Send nothing after the body's JSON value.");
    }
    return value;
  }
}

/** Parsers disagree on which of two members counts, and some also ignore letter case. */
function member(object: string, wanted: string): string | undefined {
  const fold = (name: string) => name.toLowerCase().toUpperCase();
  const namesAndValues = parts(object);
  let found: string | undefined;
  for (const written of namesAndValues) {
    const name = decodeString(written);
    const { value } = namesAndValues.next();
    if (fold(name) !== fold(wanted)) continue;
    if (found !== undefined || name !== wanted) {
      throw Refusal.ambiguous(`Send the JSON member ${wanted} once, in that letter case.`);
    }
    found = value;
  }
  return found;
}

function element(array: string, index: number): string | undefined {
  let count = 0;
  for (const value of parts(array)) if (count++ === index) return value;
  return undefined;
}

/** The text of an array's elements, or of an object's names and values by turns. */
function* parts(container: string): Generator<string, undefined> {
  let start = 1;
  for (const end of partEnds(container)) {
    const part = container.slice(start, end).trim();
    if (part) yield part;
    start = end + 1;
  }
}

/** The places of the first container's own commas and colons, and then of its closing bracket. */
function* partEnds(text: string): Generator<number, undefined> {
  let depth = 0;
  let isInString = false;
  for (let at = 1; at < text.length && depth >= 0; at++) {
    const character = text[at];
    if (character === '"') isInString = !isInString;
    else if (character === "\\") at++;
    else if (isInString) continue;
    else if (character === "{" || character === "[") depth++;
    else if (character === "}" || character === "]") depth--;
    if (depth < 0 || (depth === 0 && (character === "," || character === ":"))) yield at;
  }
}

function decodeString(written: string): string {
  return JSON.parse(Buffer.from(written, "latin1").toString());
}

function withoutMark(text: string): string {
  return text.startsWith(BYTE_ORDER_MARK) ? text.slice(BYTE_ORDER_MARK.length) : text;
}
