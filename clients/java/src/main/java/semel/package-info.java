/**
 * Runs a piece of work once for each idempotency key. Start with {@link semel.Client}. The ledger's
 * messages are in {@code semel.v1}.
 */
package semel;
