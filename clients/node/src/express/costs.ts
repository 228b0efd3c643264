// Costs as HTTP carries them: estimates in a request, and true costs in a response.

import type { ServerResponse } from "node:http";
import type { Costs } from "../costs.js";
import { Refusal } from "../refusal.js";
import { beforeHead, COST } from "./responses.js";

const NAME = /^[\w.-]{1,64}$/;
/** Every language's integers hold this many digits exactly. */
const AMOUNT = /^\d{1,15}$/;
const MAX_NAMES = 16;

export function checkCostName(name: string): void {
  if (!NAME.test(name)) {
    throw new TypeError(`"${name}" is no cost's name: use up to 64 of A-Z a-z 0-9 _ . -`);
  }
}

/** The `costs` of a Reserve. An estimate that is no whole number gets 400. */
export function toEstimates(found: (readonly [string, unknown])[]): Costs {
  const present = found.filter(([, value]) => value !== undefined && value !== null);
  for (const [name, value] of present) {
    if (!AMOUNT.test(String(value))) {
      const message = `The estimate of ${name} must be a whole number of at most 15 digits.`;
      throw new Refusal("bad_request", message);
    }
  }
  return Object.fromEntries(present.map(([name, value]) => [name, Number(value)]));
}

/** Takes Semel-Cost out of the response's head and trailers, and passes on what it says. */
export function takeTrueCosts(
  response: ServerResponse,
  setCost: (name: string, amount: number) => void,
  warn: (error: Error) => void,
): void {
  const names = new Set<string>();
  const read = (lines: unknown[]) => {
    for (const padded of lines.flat().join().split(",")) {
      const item = padded.replace(/^[ \t]+|(?<![ \t])[ \t]+$/g, "");
      const [name = "", amount = "", ...rest] = item.split("=");
      const hasRoom = names.has(name) || names.size < MAX_NAMES;
      if (hasRoom && NAME.test(name) && AMOUNT.test(amount) && rest.length === 0) {
        names.add(name);
        setCost(name, Number(amount));
      } else if (item) {
        warn(new Error(`an item of Semel-Cost is ignored: ${JSON.stringify(item.slice(0, 100))}`));
      }
    }
  };

  beforeHead(response, () => {
    read([response.getHeader(COST)]);
    response.removeHeader(COST);
  });
  const { addTrailers } = response;
  response.addTrailers = (given) => {
    const trailers: [string, unknown][] = Array.isArray(given) ? given : Object.entries(given);
    const isCost = ([name]: [string, unknown]) => name.toLowerCase() === COST;
    read(trailers.filter(isCost).map(([, value]) => value));
    Reflect.apply(addTrailers, response, [trailers.filter((trailer) => !isCost(trailer))]);
  };
}
