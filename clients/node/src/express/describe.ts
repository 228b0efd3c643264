// What the ledger is told of a request.

import type { Request as HttpRequest, Response as HttpResponse } from "express";
import type { Header, Request } from "../messages.js";
import { Refusal } from "../refusal.js";
import type { Body } from "./body.js";
import { isPreflight } from "./cors.js";
import { toEstimates } from "./costs.js";
import type { Settings } from "./options.js";
import { canonicalPath, checkMethod, splitTarget } from "./path.js";
import { onlyHeader, Sources, toValue } from "./sources.js";

/**
 * Stands in for the key of a body that is over the limit. No policy accepts it, so the request
 * passes only on an exempt route; sending no key would also let it pass where keys are optional.
 */
export const UNACCEPTABLE_KEY = "body\u0001too large";

export interface Incoming {
  request: HttpRequest;
  response: HttpResponse;
  headers: Header[];
  body: Body;
}

/** Undefined for a request that the ledger hears nothing of. */
export async function describe(
  settings: Settings,
  incoming: Incoming,
): Promise<Request | undefined> {
  const { request, response, headers } = incoming;
  const { namespace, allowAmbiguousPaths } = settings;
  const { method } = request;
  const { path: written, query } = splitTarget(request.originalUrl);
  checkMethod(method, headers, query, allowAmbiguousPaths);
  const path = canonicalPath(written, allowAmbiguousPaths) + query;
  if (isPreflight(method, headers)) return undefined;

  const found = await readSources(settings, incoming, query);
  const scope =
    settings.scope instanceof Sources
      ? found.scope
      : toValue(await settings.scope(request, response));
  if (!scope) throw new Refusal("unauthenticated", "The request has no credential.");

  const given =
    settings.attributes instanceof Map
      ? found.attributes
      : Object.entries(await settings.attributes(request, response));
  const attributes: Record<string, string> = {};
  for (const [name, raw] of given) {
    const value = toValue(raw);
    if (value) attributes[name] = value;
  }

  const costs = toEstimates(
    typeof settings.costs === "function"
      ? Object.entries(await settings.costs(request, response))
      : found.costs,
  );

  const rest = await settings.reserve(request, response);
  const reserve: Request = { ...rest, namespace, scope, method, path, attributes, costs };
  // Nothing keeps a function in JavaScript from giving the key, which then needs its body too.
  const key = found.key ?? reserve.key;
  if (!key) return reserve;
  const body = await incoming.body.whole();
  return body
    ? { ...reserve, key, body, contentType: onlyHeader(headers, "content-type") }
    : { ...reserve, key: UNACCEPTABLE_KEY };
}

/** All sources are read at once, so that the body's text does not wait in memory. */
async function readSources(settings: Settings, incoming: Incoming, query: string) {
  const { key, trustedProxies } = settings;
  const scope = settings.scope instanceof Sources ? settings.scope : undefined;
  const attributes = settings.attributes instanceof Map ? [...settings.attributes] : [];
  const costs = settings.costs instanceof Map ? [...settings.costs] : [];
  const lists = [key, scope, ...[...attributes, ...costs].map(([, sources]) => sources)];
  const json = lists.some((list) => list?.readsBody) ? await incoming.body.json() : undefined;
  const peer = incoming.request.socket.remoteAddress ?? "";
  const facts = { headers: incoming.headers, query, peer, trustedProxies, json };
  const find = ([name, sources]: [string, Sources]) => [name, sources.find(facts)] as const;
  return {
    key: key.find(facts),
    scope: scope?.find(facts),
    attributes: attributes.map(find),
    costs: costs.map(find),
  };
}
