/** Receipts in your own PostgreSQL database. Start with {@link semel.jdbc.Receipts}. */
package semel.jdbc;
