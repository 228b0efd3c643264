// Recognises SQL that begins or ends a transaction, as the usual helper for `pg` sends it.

/** Comments, quoted names and the three kinds of string. A word inside these is no command. */
const QUOTED =
  /--.*|\/\*[\s\S]*?\*\/|"[^"]*"|\bE'[^'\\]*(?:(?:\\[\s\S]|'')[^'\\]*)*'|'[^']*'|(\$(?:[a-z_]\w*)?\$)[\s\S]*?\1/gi;

const CONTROL =
  /(?:^|;)\s*(BEGIN|(?:START|PREPARE)\s+TRANSACTION|COMMIT|END|ABORT|ROLLBACK(?!\s+(?:(?:WORK|TRANSACTION)\s+)?TO\b))\b/i;

/** Returns the first such command in a query, which is SQL or an object with a `text`. */
export function findTransactionControl(query: unknown): string | undefined {
  const sql = typeof query === "string" ? query : (query as { text?: unknown } | undefined)?.text;
  return typeof sql === "string" ? CONTROL.exec(sql.replace(QUOTED, " "))?.[1] : undefined;
}
