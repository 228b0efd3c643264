// A request's path, query and method. One that the application might route otherwise than the
// policy does is refused, since it could pass as exempt, slip a limit or run twice.

import type { Header } from "../messages.js";
import { Refusal } from "../refusal.js";

/** To CGI and WSGI, any punctuation in a header's name is the same. */
const METHOD_OVERRIDE = /^x[\W_](http[\W_]method([\W_]override)?|method[\W_]override)$/;

/** Servlet containers drop `;parameters` before they resolve dots. */
const DOT_SEGMENT = /(^|[/\\])\.\.?($|[/\\;])/;

/** The path and the query, which keeps its `?`, as the client wrote them. */
export function splitTarget(url: string): { path: string; query: string } {
  const [, path = "", query = ""] = /^(?:\w+:\/\/[^/?#]*)?([^?#]*)([^#]*)/.exec(url) ?? [];
  return { path, query };
}

/**
 * The path in one spelling. Express decodes parameters, so without this `/shops/%37` would run
 * again what `/shops/7` has done.
 */
export function canonicalPath(path: string, allowAmbiguous: boolean): string {
  if (!path.startsWith("/")) throw Refusal.ambiguous("The path must start with a slash.");
  if (!allowAmbiguous && /\/\/|;|\\|%2f|%5c/i.test(path)) {
    const what = "a doubled or encoded slash, a backslash or a semicolon";
    throw Refusal.ambiguous(`The path must not have ${what}.`);
  }
  const segments = path.split("/").map((encoded) => {
    const segment = percentDecode(encoded);
    if (DOT_SEGMENT.test(segment) || segment.includes("\0")) {
      throw Refusal.ambiguous("The path must not have a dot segment or a NUL.");
    }
    return segment.replace(
      /[^\w.~!$&'()*+,;=:@-]/g,
      (byte) => `%${Buffer.from(byte, "latin1").toString("hex").toUpperCase()}`,
    );
  });
  return segments.join("/");
}

export function checkMethod(
  method: string,
  headers: Header[],
  query: string,
  allowAmbiguous: boolean,
): void {
  const overrides = headers.filter(([name]) => METHOD_OVERRIDE.test(name));
  for (const value of allowAmbiguous ? [] : queryValues(query, "_method")) {
    if (value) overrides.push(["_method", value]);
  }
  for (const [name, value] of overrides) {
    if (value.toUpperCase() !== method.toUpperCase()) {
      throw Refusal.ambiguous(`Send the real method, in place of ${name}.`);
    }
  }
}

/** The values of a query's field, with one character for each byte. */
export function queryValues(query: string, name: string): string[] {
  const wanted = Buffer.from(name).toString("latin1");
  const fields = query.slice(1).replaceAll("+", " ").split("&");
  return fields.flatMap((field) => {
    const [found = "", ...value] = field.split("=");
    return percentDecode(found) === wanted ? [percentDecode(value.join("="))] : [];
  });
}

function percentDecode(text: string): string {
  return text.replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
}
