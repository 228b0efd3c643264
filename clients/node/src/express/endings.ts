// What a response's head says about its attempt.

import type { Header } from "../messages.js";
import { items, listed } from "./headers.js";

/** With this header set to true, an application says that it changed nothing. */
export const NO_EFFECT = "semel-no-effect";

export type Ending = "commit" | "free" | "abandon";

/** Text such as "307,4xx", or a list such as `[307, "4xx"]`. */
export type Statuses = string | readonly (number | string)[];

export class Endings {
  readonly #free: readonly number[];
  readonly #abandon: readonly number[];

  constructor(free: Statuses, abandon: Statuses) {
    this.#free = toStatuses(free);
    this.#abandon = toStatuses(abandon);
  }

  of(status: number, headers: Header[]): Ending {
    const said = items(headers, NO_EFFECT);
    const hadNoEffect = said.length > 0 && said.every((item) => item === "true");
    if (hadNoEffect || this.#free.includes(status)) return "free";
    return this.#abandon.includes(status) ? "abandon" : "commit";
  }
}

function toStatuses(given: Statuses): readonly number[] {
  const written = typeof given === "string" ? listed(given) : [...given];
  const statuses = written.flatMap((item) => (typeof item === "string" ? toRange(item) : item));
  for (const status of statuses) {
    // A success is always committed: freeing its key would run the work again.
    if (!(Number.isInteger(status) && status >= 300 && status <= 599)) {
      throw new RangeError(`${status} cannot free or abandon a key: only 300 to 599 can`);
    }
  }
  return statuses;
}

function toRange(item: string): number[] {
  if (/^\d{3}$/.test(item)) return [Number(item)];
  if (/^\dxx$/.test(item)) return Array.from({ length: 100 }, (_, n) => Number(item[0]) * 100 + n);
  throw new RangeError(`"${item}" is neither a status from 300 to 599 nor 3xx, 4xx or 5xx`);
}
