// One request, from its head to the ledger's outcome and on to an answer.

import type { Request as HttpRequest, Response as HttpResponse } from "express";
import type { Attempt } from "../attempt.js";
import type { Answer, Client } from "../client.js";
import { AbandonedError, isPassing, NotReservedError } from "../errors.js";
import { ErrorReason, Outcome } from "../generated/semel/v1/ledger_pb.js";
import type { Header, Request, Response, WorkResponse } from "../messages.js";
import { Refusal } from "../refusal.js";
import { Body } from "./body.js";
import { Room } from "./budget.js";
import { Capture } from "./capture.js";
import { negotiate } from "./codings.js";
import { describe, UNACCEPTABLE_KEY } from "./describe.js";
import { NO_EFFECT } from "./endings.js";
import { requestHeaders } from "./headers.js";
import type { Settings } from "./options.js";
import { appendHeaders, beforeHead, makeRoomFor, replayable, respond } from "./responses.js";

/** How long a response waits for its Commit or Release, which then goes on without it. */
const SETTLE_PATIENCE_MS = 5000;

/** Thrown, so that the key is freed, for a response that has already told the client why. */
const FREED = Symbol("freed");

const checkedRequests = new WeakSet<HttpRequest>();

export class Exchange {
  readonly #headers: Header[];
  readonly #body: Body;
  #hasPassed = false;
  #capture: Capture | undefined;
  #patience: NodeJS.Timeout | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly request: HttpRequest,
    private readonly response: HttpResponse,
    private readonly next: () => void,
  ) {
    this.#headers = requestHeaders(request);
    this.#body = new Body(request, settings);
  }

  async run(ledger: Client): Promise<void> {
    const { settings, request, response } = this;
    // The second would wait for the first, which would then commit that refusal.
    if (checkedRequests.has(request)) throw new Error("idempotency() met one request twice");
    checkedRequests.add(request);
    beforeHead(response, () => {
      response.removeHeader(NO_EFFECT);
      if (this.#hasPassed) appendHeaders(response, settings.cors.exposing(this.#headers));
    });
    try {
      const incoming = { request, response, headers: this.#headers, body: this.#body };
      const reserve = await describe(settings, incoming);
      if (reserve) await this.#follow(ledger, reserve);
      else this.#pass();
    } catch (error) {
      if (this.#hasPassed) {
        if (error !== FREED) settings.onError(error, request);
      } else if (error instanceof Refusal) {
        this.#refuse(error);
      } else {
        throw error;
      }
    } finally {
      clearTimeout(this.#patience);
      this.#body.room.giveBack();
      this.#capture?.send();
    }
  }

  async #follow(ledger: Client, reserve: Request): Promise<void> {
    const { settings, request } = this;
    try {
      const answer = await ledger.once(settings.receipts?.resuming(reserve) ?? reserve, (attempt) =>
        this.#work(attempt),
      );
      if (this.#hasPassed) return;
      if (reserve.key === UNACCEPTABLE_KEY && !answer.refusal?.rule) {
        throw Refusal.bodyTooLarge(settings.maxBodyBytes);
      }
      this.#answer(answer);
    } catch (error) {
      if (this.#hasPassed || !(error instanceof NotReservedError)) throw error;
      // Such as a path that is too long, or an attribute that the request lacks.
      if (error.reason === ErrorReason.BAD_REQUEST) throw new Refusal("bad_request", error.message);
      settings.onError(error, request);
      const mayPass = reserve.key === undefined && settings.passWhenDown.includes(request.method);
      if (!(mayPass && isPassing(error))) throw Refusal.ledgerUnavailable();
      this.#pass();
    }
  }

  async #work(attempt: Attempt): Promise<WorkResponse> {
    const { request, response, settings } = this;
    response.locals.attempt = attempt;
    if (attempt.number === 0) {
      this.#begin(attempt);
      this.#pass();
      return {};
    }

    // The handlers' response is sent only if the attempt ends as that response says.
    let handled: unknown;
    const handle = () => {
      const handling = this.#handle(attempt);
      const note = (ending: unknown) => (handled = ending);
      handling.then(note, note);
      return handling;
    };
    const end = (ending: unknown) => {
      if (ending !== handled) this.#capture?.discard();
      this.#patience = setTimeout(() => this.#capture?.send(), SETTLE_PATIENCE_MS);
    };
    const around = async () => settings.around(attempt, handle, request);
    const inTransaction = (transaction: unknown) => {
      Object.assign(response.locals, { transaction });
      return around();
    };
    const wrapped = settings.receipts?.attempt(attempt, inTransaction) ?? around();
    wrapped.then(end, end);
    return wrapped;
  }

  /** Runs the handlers with their response held back. Throws unless it is to be committed. */
  async #handle(attempt: Attempt): Promise<WorkResponse> {
    const { response, settings } = this;
    this.#begin(attempt);
    this.#capture = new Capture(response, new Room(settings.responseBudget), settings.graceMs);
    this.#pass();
    const written = await this.#capture.written;
    if (!written) throw new AbandonedError(attempt.recordId, "response cut short");
    const { status, headers, body } = written;
    const ending = settings.endings.of(status, headers);
    if (ending === "free") throw attempt.noEffect(FREED);
    if (ending === "abandon") throw new AbandonedError(attempt.recordId, `status ${status}`);
    return { status, headers: replayable(headers), body, bodyOmitted: !body };
  }

  #begin(attempt: Attempt): void {
    const { request, response } = this;
    if (this.#hasPassed) throw new Error("the handlers of one request cannot run twice");
    // Once the client has gone, a parser that follows would skip the body or fail on it.
    const isGone = request.socket.destroyed || request.socket.readableEnded;
    if (attempt.signal.aborted) this.settings.onError(attempt.signal.reason, request);
    if (isGone || response.headersSent || attempt.signal.aborted) {
      throw attempt.noEffect(Refusal.ledgerUnavailable());
    }
    appendHeaders(response, attempt.headers);
  }

  #pass(): void {
    this.#hasPassed = true;
    this.next();
  }

  #answer({ outcome, response }: Answer): void {
    const { clientBudget, clientTimeoutMs } = this.settings;
    if (outcome !== Outcome.REPLAYED && outcome !== Outcome.ACQUIRED) {
      this.#respond(response, response.headers);
      return;
    }
    if (response.bodyOmitted) throw Refusal.notReplayable();
    this.#body.room.giveBack();
    const replay = negotiate(this.#headers, response, clientBudget.size);
    makeRoomFor(replay.body, this.response, new Room(clientBudget), clientTimeoutMs);
    // The ledger puts the policy's replay marker last.
    this.#respond(replay, response.headers.slice(-1));
  }

  #refuse(refusal: Refusal): void {
    const response = refusal.toResponse(this.settings.wording);
    // The rest of a body that has stalled would keep its connection for nothing.
    if (refusal.code === "request_timeout") this.response.shouldKeepAlive = false;
    this.#respond(response, response.headers);
  }

  #respond(answer: Response, exposed: Header[]): void {
    // What was put back for a handler would otherwise block the connection's next request.
    this.request.resume();
    const headers = this.settings.cors.allowing(this.#headers, answer.headers, exposed);
    if (!this.response.headersSent) respond(this.response, { ...answer, headers });
  }
}
