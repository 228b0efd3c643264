// One request, from its head to the ledger's outcome and on to an answer.

import { finished } from "node:stream";
import type { Request as HttpRequest, Response as HttpResponse } from "express";
import { type Attempt, holdOf } from "../attempt.js";
import type { Answer, Client } from "../client.js";
import { AbandonedError, isPassing, NotReservedError } from "../errors.js";
import { ErrorReason, Outcome } from "../generated/semel/v1/ledger_pb.js";
import {
  complete,
  type Header,
  type Request,
  type Response,
  type WorkResponse,
} from "../messages.js";
import { Refusal } from "../refusal.js";
import { Body } from "./body.js";
import { Room } from "./budget.js";
import { Capture } from "./capture.js";
import { negotiate } from "./codings.js";
import { takeTrueCosts } from "./costs.js";
import { describe, UNACCEPTABLE_KEY } from "./describe.js";
import { NO_EFFECT } from "./endings.js";
import { requestHeaders } from "./headers.js";
import type { Settings } from "./options.js";
import { appendHeaders, beforeHead, makeRoomFor, replayable, respond } from "./responses.js";
import { Tail } from "./tail.js";

/** How long a response waits for its Commit, Release or Settle, which then goes on without it. */
const SETTLE_PATIENCE_MS = 5000;

/** Thrown, so that the key is freed, for a response that has already told the client why. */
const FREED = Symbol("freed");

const checkedRequests = new WeakSet<HttpRequest>();

export class Exchange {
  readonly #headers: Header[];
  readonly #body: Body;
  #hasPassed = false;
  #attempt: Attempt | undefined;
  #capture: Capture | undefined;
  #tail: Tail | undefined;
  #patience: NodeJS.Timeout | undefined;
  #sendFound: (() => void) | undefined;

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
    takeTrueCosts(
      response,
      (name, amount) => this.#attempt?.setCost(name, amount),
      (error) => settings.onError(error, request),
    );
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
      this.#sendWhatIsHeld();
    }
  }

  async #follow(ledger: Client, reserve: Request): Promise<void> {
    const { settings, request } = this;
    try {
      const answer = await this.#once(ledger, settings.receipts?.resuming(reserve) ?? reserve);
      if (this.#hasPassed) return;
      if (answer.outcome === Outcome.EXEMPT) return this.#passUnmetered(ledger);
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

  /** A response that no handler made, such as a receipt's, is sent even if its Commit fails. */
  #once(ledger: Client, reserve: Request): Promise<Answer> {
    return new Promise((resolve, reject) => {
      const work = async (attempt: Attempt) => {
        const kept = await this.#work(attempt);
        if (this.#hasPassed || attempt.number === 0) return kept;
        const response = complete(kept);
        response.headers.push(...attempt.headers);
        this.#sendFound = () =>
          resolve({ outcome: Outcome.ACQUIRED, response, refusal: undefined, usage: [] });
        return kept;
      };
      ledger.once(reserve, work).then(resolve, (error) => {
        if (!this.#sendFound) return reject(error);
        this.#sendFound();
        this.settings.onError(error, this.request);
      });
    });
  }

  async #work(attempt: Attempt): Promise<WorkResponse> {
    const { request, response, settings } = this;
    response.locals.attempt = this.#attempt = attempt;
    if (attempt.number === 0) {
      this.#begin(attempt);
      if (settings.costs || holdOf(attempt).hasPlace) await this.#stream(() => this.#pass());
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
    const end = async (ending: unknown, isCommitted: boolean) => {
      const capture = this.#capture;
      if (ending !== handled) capture?.discard();
      // A stream states its cost last, so its Commit waits for the stream to end in any way.
      if (ending === handled && isCommitted && settings.costs && capture?.isStreamingOn) {
        await this.#stream(() => capture.send());
      } else {
        this.#awaitLedger();
      }
    };
    const around = async () => settings.around(attempt, handle, request);
    const inTransaction = (transaction: unknown) => {
      Object.assign(response.locals, { transaction });
      return around();
    };
    const wrapped = settings.receipts?.attempt(attempt, inTransaction) ?? around();
    await wrapped.then(
      (kept) => end(kept, true),
      (error) => end(error, false),
    );
    return wrapped;
  }

  /** Lets the response through from `start` on, and waits until the handlers have ended it. */
  async #stream(start: () => void): Promise<void> {
    this.#tail = new Tail(this.response, this.settings.graceMs);
    this.#body.room.giveBack();
    start();
    await this.#tail.ended;
    this.#awaitLedger();
  }

  /**
   * An exempt request with no place and no estimates runs outside `once`, so that closing the
   * client does not wait for an endless stream. It is settled only if it states a cost.
   */
  #passUnmetered(ledger: Client): void {
    const { ticket, trueCosts } = holdOf(this.#attempt as Attempt);
    finished(this.response, () => {
      if (!ticket || trueCosts.size === 0) return;
      ledger
        .settle({ ticket, costs: Object.fromEntries(trueCosts) })
        .catch((error) => this.settings.onError(error, this.request));
    });
    this.#pass();
  }

  #awaitLedger(): void {
    this.#patience = setTimeout(() => this.#sendWhatIsHeld(), SETTLE_PATIENCE_MS);
  }

  #sendWhatIsHeld(): void {
    this.#capture?.send();
    this.#tail?.send();
    this.#sendFound?.();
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
      holdOf(attempt).chargeNothing();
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
