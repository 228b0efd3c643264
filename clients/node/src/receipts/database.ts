// What the protocol needs of a database library.

export type Values = Record<string, unknown>;

export interface Database<Transaction> {
  /** Runs `use` in a new transaction, which commits unless `use` throws. */
  transact<Result>(use: (transaction: Transaction) => Promise<Result>): Promise<Result>;
  /** Without a transaction, the statement runs by itself. */
  execute<Row>(sql: string, values: Values, transaction?: Transaction): Promise<Row[]>;
}

/** Whether this is a serialization failure or a deadlock. */
export function isLostRace(error: unknown): boolean {
  return sqlstate(error) === "40001" || sqlstate(error) === "40P01";
}

export function isLockTimeout(error: unknown): boolean {
  return sqlstate(error) === "55P03";
}

function sqlstate(error: unknown): unknown {
  return (error as { code?: unknown } | undefined)?.code;
}
