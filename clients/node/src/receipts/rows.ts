// The rows that a key has, and what they mean for one of its records.

import { complete, type Response, toResponse, type WorkResponse } from "../messages.js";
import type { Database, Values } from "./database.js";
import { FIND } from "./sql.js";

// A key id is 32 digits for the key, then 16 for the endpoint.
const KEY_DIGITS = 32;
const ANY_ENDPOINT = "0".repeat(16);
const LAST_ENDPOINT = "f".repeat(16);
/** A fingerprint's word of this length names a request. */
const REQUEST_DIGITS = 32;

/** The label that says that a record's work writes receipts. Its value names the database. */
export const LABEL = "receipts";

export const NO_KEY_ID = "receipts need a key id, which a replica of version 0.1.0 does not send";

/** One use of a key, at one of its attempts. */
export type Use = { record_id: string; key_id: string; fingerprint: string; attempt: number };

export interface Row {
  record_id: string;
  key_id: string | null;
  /** Null in a bar, which is no receipt: it keeps the attempts up to `attempt` from getting one. */
  fingerprint: string | null;
  attempt: string;
  status: string;
  headers: string;
  body: Buffer | null;
  gives_back_claims: boolean;
  is_expired: boolean;
}

export function responseOf({ status, headers, body }: Row): Response {
  const kept = body ? { body } : { bodyOmitted: true };
  return complete({ status: Number(status), headers: JSON.parse(headers), ...kept });
}

export function toColumns(response: WorkResponse | undefined): Values {
  const { status, headers, body, bodyOmitted } = toResponse(complete(response));
  return {
    status,
    headers: JSON.stringify(headers.map(({ name, value }) => [String(name), String(value)])),
    body: bodyOmitted ? null : Buffer.from(body),
  };
}

/** Reads outside any transaction, where SERIALIZABLE cannot count it against the work. */
export function find<Transaction>(database: Database<Transaction>, use: Use): Promise<Row[]> {
  const key = use.key_id.slice(0, KEY_DIGITS);
  const between = { first_key_id: key + ANY_ENDPOINT, last_key_id: key + LAST_ENDPOINT };
  return database.execute(FIND, { ...use, ...between });
}

/** A record's own receipt counts at any age, since an abandoned record outlasts retention. */
export function receiptOf(use: Use, rows: Row[]): Row | undefined {
  const isOwn = (row: Row) => row.record_id === use.record_id && row.fingerprint !== null;
  const isSame = (row: Row) => sharedWords(use, row).some((word) => word.length === REQUEST_DIGITS);
  return rows.find(isOwn) ?? rows.filter(isLive).find(isSame);
}

/** For a use that has no receipt. */
export function hasConflict(use: Use, rows: Row[]): boolean {
  const isPerScope = use.key_id.endsWith(ANY_ENDPOINT);
  return rows
    .filter(isLive)
    .some((row) => isPerScope || row.key_id === use.key_id || sharedWords(use, row).length > 0);
}

/** For a use that has no receipt. */
export function isBarred(use: Use, rows: Row[]): boolean {
  return rows.some((row) => row.record_id === use.record_id && Number(row.attempt) >= use.attempt);
}

function isLive(row: Row): boolean {
  return row.key_id !== null && !row.is_expired;
}

function sharedWords(use: Use, row: Row): string[] {
  const words = row.fingerprint?.split(" ") ?? [];
  return use.fingerprint.split(" ").filter((word) => word && words.includes(word));
}
