// Lets a page read the answers that the application never sees, and the headers added here.

import type { Header } from "../messages.js";
import { values, varyingBy, without } from "./headers.js";

const ALLOW_ORIGIN = "access-control-allow-origin";
const ALLOW_CREDENTIALS = "access-control-allow-credentials";
const EXPOSED = ["retry-after", "ratelimit", "ratelimit-policy", "idempotent-replayed"];

/** Nothing checks a preflight, so a request with a body is never taken for one. */
export function isPreflight(method: string, request: Header[]): boolean {
  const has = (name: string) => values(request, name).length > 0;
  const hasBody =
    has("transfer-encoding") || Number(values(request, "content-length").join()) !== 0;
  const isAsking = has("origin") && has("access-control-request-method");
  return method === "OPTIONS" && isAsking && !hasBody;
}

export class Cors {
  readonly #origins: Set<string>;

  constructor(origins: string[]) {
    this.#origins = new Set(origins.map((origin) => origin.toLowerCase()));
    for (const origin of this.#origins) {
      if (origin !== "*" && !/^[a-z][a-z\d+.-]*:\/\/[\w.:[\]-]+$/.test(origin)) {
        throw new TypeError(`"${origin}" is neither * nor an origin like https://shop.example`);
      }
    }
  }

  /** The header to add to any response. The application decides who may read its own. */
  exposing(request: Header[], more: Header[] = []): Header[] {
    if (!this.#allowed(request)) return [];
    const names = new Set([...EXPOSED, ...more.map(([name]) => name.toLowerCase())]);
    return [["Access-Control-Expose-Headers", [...names].join(", ")]];
  }

  /** The headers of a refusal, or of a replay that may have been made for another origin. */
  allowing(request: Header[], given: Header[], exposed: Header[]): Header[] {
    if (this.#origins.size === 0) return given;
    let headers = given;
    const kept = values(given, ALLOW_ORIGIN).join();
    if (!kept || (kept !== "*" && kept !== values(request, "origin").join())) {
      const allowed = this.#allowed(request);
      headers = without(given, [ALLOW_ORIGIN, ALLOW_CREDENTIALS]);
      if (allowed) headers.push([ALLOW_ORIGIN, allowed]);
      if (allowed && allowed !== "*") headers.push([ALLOW_CREDENTIALS, "true"]);
    }
    return varyingBy([...headers, ...this.exposing(request, exposed)], "Origin");
  }

  #allowed(request: Header[]): string | undefined {
    const origin = values(request, "origin").join();
    return origin ? [origin, "*"].find((allowed) => this.#origins.has(allowed)) : undefined;
  }
}
