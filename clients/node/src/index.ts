export type { Attempt, Work } from "./attempt.js";
export type { BatchItem, BatchResult } from "./batch.js";
export { type Answer, Client, type ClientOptions } from "./client.js";
export type { Costs } from "./costs.js";
export { LedgerError, NotCommittedError, NotReservedError } from "./errors.js";
export { ErrorReason, Outcome } from "./generated/semel/v1/ledger_pb.js";
export type { Header, KeylessRequest, Request, Response, WorkResponse } from "./messages.js";
