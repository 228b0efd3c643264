// One attempt: it finds the receipt, or runs the work in the transaction that writes one.

import { create } from "@bufbuild/protobuf";
import { type Attempt, holdOf, type Work } from "../attempt.js";
import type { Answer, Client } from "../client.js";
import { AbandonedError } from "../errors.js";
import { Outcome, RefusalSchema } from "../generated/semel/v1/ledger_pb.js";
import type { Request, WorkResponse } from "../messages.js";
import { Refusal } from "../refusal.js";
import { type Database, isLostRace } from "./database.js";
import {
  find,
  hasConflict,
  isBarred,
  LABEL,
  NO_KEY_ID,
  receiptOf,
  responseOf,
  toColumns,
} from "./rows.js";
import { FILL, OPEN, RETIRE, UNBAR } from "./sql.js";

/** Each lost race leaves a row for the next look to find, so two rounds are nearly always enough. */
const MAX_ROUNDS = 10;

/** Thrown to roll the transaction back. */
const LOST_RACE = Symbol("lost race");

type Opened = { transaction_id: string };

type Handle<Transaction> = (transaction: Transaction) => ReturnType<Work>;

export class Protocol<Transaction = unknown> {
  readonly #database: Database<Transaction>;
  readonly #name: string;

  constructor(database: Database<Transaction>, name: string) {
    this.#database = database;
    this.#name = name;
  }

  /**
   * `Client.once`, with the work in a transaction that also writes its receipt.
   *
   * The work must leave the transaction open. It is committed when the work returns, and rolled
   * back when the work throws. After any crash or error, the next call with the key resumes.
   */
  async once(
    client: Client,
    request: Request,
    work: (attempt: Attempt, transaction: Transaction) => ReturnType<Work>,
  ): Promise<Answer> {
    let hasRun = false;
    try {
      const answer = await client.once(this.resuming(request), (attempt) =>
        this.attempt(attempt, (transaction) => {
          hasRun = true;
          return work(attempt, transaction);
        }),
      );
      // An answer from a receipt has the outcome that the ledger would have given.
      if (hasRun || answer.outcome !== Outcome.ACQUIRED) return answer;
      if (answer.response.bodyOmitted) throw Refusal.notReplayable();
      return { ...answer, outcome: Outcome.REPLAYED };
    } catch (error) {
      if (error instanceof Refusal) return toAnswer(error);
      throw error;
    }
  }

  /** For the middleware: the Reserve of work that writes a receipt. */
  resuming(request: Request): Request {
    return { ...request, resume: true, labels: { ...request.labels, [LABEL]: this.#name } };
  }

  /** For the middleware: returns the work's own response, or else its receipt's. */
  async attempt(attempt: Attempt, handle: Handle<Transaction>): Promise<WorkResponse> {
    let hasBegun = false;
    const work = async (transaction: Transaction) => {
      hasBegun = true;
      return (await handle(transaction)) ?? {};
    };
    if (attempt.number === 0) return this.#database.transact(work);
    try {
      for (let round = 0; round < MAX_ROUNDS; round++) {
        try {
          return await this.#findOrRun(attempt, work);
        } catch (error) {
          if (hasBegun || !(error === LOST_RACE || isLostRace(error))) throw error;
        }
      }
      throw new AbandonedError(attempt.recordId, "its receipt could not be opened");
    } catch (error) {
      if (hasBegun) throw error;
      // An operator must resolve such a record, and looks for it by what stopped its work.
      const reason = this.#beganWithoutReceipts(attempt) ? attempt.resumedReason : undefined;
      throw attempt.noEffect(error, reason);
    } finally {
      if (!hasBegun) holdOf(attempt).chargeNothing();
    }
  }

  #beganWithoutReceipts(attempt: Attempt): boolean {
    return attempt.number > 1 && attempt.resumedLabels[LABEL] !== this.#name;
  }

  async #findOrRun(
    attempt: Attempt,
    work: (transaction: Transaction) => Promise<WorkResponse>,
  ): Promise<WorkResponse> {
    const database = this.#database;
    const { recordId, keyId, fingerprint, number, fence, retentionMs } = attempt;
    if (!keyId) throw new Error(NO_KEY_ID);
    const use = { record_id: recordId, key_id: keyId, fingerprint, attempt: number };
    const values = { ...use, fence: String(fence), retention: retentionMs / 1000 };

    const rows = await find(database, use);
    const receipt = receiptOf(use, rows);
    if (receipt?.gives_back_claims) attempt.giveBackClaims();
    if (receipt) return responseOf(receipt);
    if (hasConflict(use, rows)) throw Refusal.conflict();
    if (isBarred(use, rows)) throw new AbandonedError(recordId, "barred by the reconciler");
    // The first attempt wrote no receipt here, so the lack of one proves nothing.
    if (this.#beganWithoutReceipts(attempt)) throw Refusal.unresolved();

    return database.transact(async (transaction) => {
      if (rows.length > 0) {
        await database.execute(RETIRE, values, transaction);
        await database.execute(UNBAR, values, transaction);
      }
      // This waits for an old holder whose transaction is still open.
      const [opened] = await database.execute<Opened>(OPEN, values, transaction);
      if (!opened) throw LOST_RACE;
      const response = await work(transaction);
      const columns = {
        ...values,
        ...toColumns(response),
        gives_back_claims: attempt.givesBackClaims,
        transaction_id: opened.transaction_id,
      };
      if ((await database.execute(FILL, columns, transaction)).length === 0) {
        throw new Error("the work ended the transaction that it was given");
      }
      return response;
    });
  }
}

function toAnswer(refusal: Refusal): Answer {
  const { code, message } = refusal;
  const outcomes: Record<string, Outcome> = {
    idempotency_conflict: Outcome.CONFLICT,
    idempotency_unresolved: Outcome.UNRESOLVED,
    idempotency_response_not_kept: Outcome.NOT_REPLAYABLE,
  };
  return {
    outcome: outcomes[code] ?? Outcome.UNSPECIFIED,
    response: refusal.toResponse({
      errorFormat: "envelope",
      problemType: "about:blank",
      retryHeader: undefined,
    }),
    refusal: create(RefusalSchema, { code, message }),
    usage: [],
  };
}
