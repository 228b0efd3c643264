// One request, from its head to the ledger's outcome and on to an answer.

import { finished } from "node:stream";
import type { Request as HttpRequest, Response as HttpResponse } from "express";
import type { Attempt } from "../attempt.js";
import type { Client } from "../client.js";
import { isPassing, LedgerError } from "../errors.js";
import { ErrorReason } from "../generated/semel/v1/ledger_pb.js";
import type { Request, Response, WorkResponse } from "../messages.js";
import { readBody } from "./body.js";
import { type Capture, capture } from "./capture.js";
import { canonicalPath, readContentType, readKey, toValue } from "./head.js";
import type { Settings } from "./options.js";
import { Refusal } from "./refusal.js";
import { appendHeaders, respond } from "./replay.js";

/** How long a response waits for its Commit or Release, which then goes on without it. */
const SETTLE_PATIENCE_MS = 5000;

/**
 * Stands in for the key of a body that is over the limit. No policy accepts it, so the request
 * passes only on an exempt route; sending no key would also let it pass where keys are optional.
 */
const UNACCEPTABLE_KEY = "body\u0001too large";

/** Thrown, so that the key is freed, for a status that has already told the client why. */
const FREED = Symbol("freed");

const checkedRequests = new WeakSet<HttpRequest>();

export class Exchange {
  #hasPassed = false;
  #capture: Capture | undefined;
  #patience: NodeJS.Timeout | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly request: HttpRequest,
    private readonly response: HttpResponse,
    private readonly next: () => void,
  ) {}

  async run(ledger: Client): Promise<void> {
    // The second would wait for the first, which would then commit that refusal.
    if (checkedRequests.has(this.request)) throw new Error("idempotency() met one request twice");
    checkedRequests.add(this.request);
    try {
      await this.#follow(ledger, await this.#describe());
    } catch (error) {
      if (this.#hasPassed) {
        if (error !== FREED) this.#report(error);
      } else if (error instanceof Refusal) {
        this.#respond(error.toResponse(this.settings.errorFormat));
      } else {
        throw error;
      }
    } finally {
      clearTimeout(this.#patience);
      this.#capture?.send();
    }
  }

  async #describe(): Promise<Request> {
    const { settings, request, response } = this;
    const path = canonicalPath(request.originalUrl, settings.allowAmbiguousPaths);
    const key = readKey(request, settings.keyHeader);
    const scope = toValue(await settings.scope(request, response));
    if (!scope) throw new Refusal("unauthenticated", "The request has no credential.");

    const attributes: Record<string, string> = {};
    for (const [name, given] of Object.entries(await settings.attributes(request, response))) {
      const value = toValue(given);
      if (value) attributes[name] = value;
    }
    const { namespace, maxBodyBytes } = settings;
    const rest = await settings.reserve(request, response);
    const keyless = { ...rest, namespace, scope, method: request.method, path, attributes };
    if (key === undefined) return keyless;

    const body = await readBody(request, maxBodyBytes);
    return body.length > maxBodyBytes
      ? { ...keyless, key: UNACCEPTABLE_KEY }
      : { ...keyless, key, body, contentType: readContentType(request) };
  }

  async #follow(ledger: Client, reserve: Request): Promise<void> {
    const { passWhenDown, maxBodyBytes } = this.settings;
    try {
      const { response, refusal } = await ledger.once(reserve, (attempt) => this.#work(attempt));
      if (this.#hasPassed) return;
      if (reserve.key === UNACCEPTABLE_KEY && !refusal?.rule) {
        const message = `The request's body is over the limit of ${maxBodyBytes} bytes.`;
        throw new Refusal("body_too_large", message);
      }
      this.#respond(response);
    } catch (error) {
      if (!(error instanceof LedgerError)) throw error;
      // Such as a path that is too long, or an attribute that the request lacks.
      if (error.reason === ErrorReason.BAD_REQUEST) throw new Refusal("bad_request", error.message);
      this.#report(error);
      const mayPass = reserve.key === undefined && passWhenDown.includes(this.request.method);
      if (!(mayPass && isPassing(error))) throw Refusal.ledgerUnavailable();
      this.#pass();
    }
  }

  async #work(attempt: Attempt): Promise<WorkResponse> {
    const { request, response, settings } = this;
    // Once the client has gone, a parser that follows would skip the body or fail on it.
    const isGone = request.socket.destroyed || request.socket.readableEnded;
    if (isGone || response.headersSent || attempt.signal.aborted) {
      throw attempt.noEffect(Refusal.ledgerUnavailable());
    }
    appendHeaders(response, attempt.headers);
    response.locals.attempt = attempt;
    if (attempt.number === 0) {
      this.#pass();
      return {};
    }

    this.#capture = capture(response);
    const { written, send } = this.#capture;
    this.#pass();
    const answer = await this.#unlessBrokenOff(written);
    this.#patience = setTimeout(send, SETTLE_PATIENCE_MS);
    if (!answer) throw abandoned(attempt, "never ended its response");
    if (settings.freeStatuses.includes(answer.status)) throw attempt.noEffect(FREED);
    if (settings.abandonStatuses.includes(answer.status)) {
      throw abandoned(attempt, `answered ${answer.status}`);
    }
    return answer;
  }

  /** A handler goes on after a hang-up, but one that has failed halfway never ends its response. */
  #unlessBrokenOff<Answer>(written: Promise<Answer>): Promise<Answer | undefined> {
    return new Promise((resolve) => {
      let grace: NodeJS.Timeout | undefined;
      const stopWatching = finished(this.response, () => {
        grace = setTimeout(resolve, this.settings.graceMs, undefined);
      });
      written.then((answer) => {
        stopWatching();
        clearTimeout(grace);
        resolve(answer);
      });
    });
  }

  #pass(): void {
    this.#hasPassed = true;
    this.next();
  }

  #respond(answer: Response): void {
    // What was put back for a handler would otherwise block the connection's next request.
    this.request.resume();
    if (!this.response.headersSent) respond(this.response, answer);
  }

  #report(error: unknown): void {
    this.settings.onError(error, this.request);
  }
}

function abandoned({ recordId }: Attempt, because: string): Error {
  return new Error(`record ${recordId} is abandoned, as its handler ${because}`);
}
