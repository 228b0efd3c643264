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

/** The body with one character for each byte, or nothing where it is not JSON. */
export function validJson(body: Buffer): string | undefined {
  const text = withoutMark(body.toString("latin1"));
  try {
    JSON.parse(text);
    return text.trim();
  } catch {
    return undefined;
  }
}

/** An RFC 6901 pointer, into what `validJson` returns. */
export class Pointer {
  readonly #steps: string[];

  constructor(pointer: string) {
    const [first, ...steps] = pointer.split("/");
    if (first !== "") throw new TypeError(`a JSON pointer starts with a slash: /${pointer}`);
    this.#steps = steps.map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
  }

  /** A string's content, or a number's or boolean's text. */
  text(json: string | undefined): Buffer | undefined {
    const value = this.#find(json);
    if (value === undefined || /^[{[n]/.test(value)) return undefined;
    if (!value.startsWith('"')) return Buffer.from(value);
    const text = decodeString(value);
    const isWellFormed = isUtf8(Buffer.from(value, "latin1")) && !/\p{Surrogate}/u.test(text);
    return isWellFormed ? Buffer.from(text) : undefined;
  }

  length(json: string | undefined): Buffer | undefined {
    const value = this.#find(json);
    if (!value?.startsWith("[")) return undefined;
    let count = 0;
    for (const _ of parts(value)) count++;
    return Buffer.from(String(count));
  }

  #find(json: string | undefined): string | undefined {
    let value = json;
    for (const step of this.#steps) {
      if (value?.startsWith("{")) value = member(value, step);
      else if (value?.startsWith("[") && /^\d+$/.test(step)) value = element(value, Number(step));
      else return undefined;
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
  let depth = 0;
  let isInString = false;
  for (let at = 1; at < container.length - 1; at++) {
    const character = container[at];
    if (character === '"') isInString = !isInString;
    else if (character === "\\") at++;
    else if (isInString) continue;
    else if (character === "{" || character === "[") depth++;
    else if (character === "}" || character === "]") depth--;
    else if (depth === 0 && (character === "," || character === ":")) {
      yield container.slice(start, at).trim();
      start = at + 1;
    }
  }
  const last = container.slice(start, -1).trim();
  if (last) yield last;
}

function decodeString(written: string): string {
  return JSON.parse(Buffer.from(written, "latin1").toString());
}

function withoutMark(text: string): string {
  return text.startsWith(BYTE_ORDER_MARK) ? text.slice(BYTE_ORDER_MARK.length) : text;
}
