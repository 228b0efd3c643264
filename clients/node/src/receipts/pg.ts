// Receipts with node-postgres. docs/reference/receipts.md has the protocol.

import type { ClientBase, Pool } from "pg";
import type { Client } from "../client.js";
import { findTransactionControl } from "./control.js";
import type { Database, Values } from "./database.js";
import { Protocol } from "./protocol.js";
import {
  type PruneOptions,
  prune,
  type Reconciled,
  type ReconcileOptions,
  Reconciler,
} from "./reconcile.js";
import { IS_MIGRATED, MIGRATION } from "./sql.js";

export { MIGRATION, type PruneOptions, type Reconciled, type ReconcileOptions };

/**
 * A connection that is inside a transaction. It refuses a query that would begin or end a
 * transaction, and every query once the transaction has ended.
 */
export type Transaction = Pick<ClientBase, "query">;

declare global {
  namespace Express {
    interface Locals {
      /** Set by `idempotency()`, where it has `receipts`. */
      transaction: Transaction;
    }
  }
}

export class Receipts extends Protocol<Transaction> {
  readonly #database: Database<Transaction>;
  readonly #name: string;

  /** `name` tells the reconciler which records are this database's, where there are several. */
  constructor(pool: Pool, { name = "default" }: { name?: string } = {}) {
    const database: Database<Transaction> = {
      transact: (use) => transact(pool, use),
      execute: (sql, values, transaction) => execute(transaction ?? pool, sql, values),
    };
    super(database, name);
    this.#database = database;
    this.#name = name;
  }

  /** Creates the table if it is missing. `MIGRATION` is the same SQL, for a migration tool. */
  async migrate(): Promise<void> {
    if ((await this.#database.execute(IS_MIGRATED, {})).length > 0) return;
    await this.#database.execute(MIGRATION, {});
  }

  /**
   * Commits the abandoned records that have a receipt, and frees those that never can. The client
   * needs the right to call Admin. Only records made with these receipts are touched.
   */
  reconcile(client: Client, options: ReconcileOptions = {}): Promise<Reconciled> {
    return new Reconciler(this.#database, client).run(this.#name, options);
  }

  /** Deletes the rows that expired over `graceMs` ago, a piece at a time, and counts them. */
  prune(options: PruneOptions = {}): Promise<number> {
    return prune(this.#database, options);
  }
}

async function transact<Result>(
  pool: Pool,
  use: (transaction: Transaction) => Promise<Result>,
): Promise<Result> {
  const connection = await pool.connect();
  let isOpen = true;
  let isBroken = false;
  let refused: Error | undefined;
  // Without a listener, a connection that breaks between two queries would end the process.
  const noteBreak = () => (isBroken = true);
  connection.on("error", noteBreak);
  // A handler may outlive its response, and the connection is by then another request's.
  const query = (...parameters: unknown[]) => {
    if (!isOpen) throw new Error("the transaction has ended: make every query before the response");
    const control = findTransactionControl(parameters[0]);
    if (control) {
      refused ??= new Error(
        `the work must not send ${control}: its transaction is committed with the receipt, so use a savepoint`,
      );
      throw refused;
    }
    return Reflect.apply(connection.query, connection, parameters);
  };
  try {
    await connection.query("BEGIN");
    const result = await use({ query }).finally(() => (isOpen = false));
    // Work that caught the refusal has not done what it meant to, so none of it is kept.
    if (refused) throw refused;
    const { command } = await connection.query("COMMIT");
    if (command !== "COMMIT")
      throw new Error("the transaction was rolled back, since a query in it failed");
    return result;
  } catch (error) {
    await connection.query("ROLLBACK").catch(noteBreak);
    throw error;
  } finally {
    connection.off("error", noteBreak).release(isBroken);
  }
}

async function execute<Row>(on: Transaction, sql: string, values: Values): Promise<Row[]> {
  const parameters: unknown[] = [];
  const text = sql.replace(/:(\w+)/g, (_, name) => `$${parameters.push(values[name])}`);
  return (await on.query(text, parameters)).rows;
}
