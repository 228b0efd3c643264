/** Protects the routes of a servlet application. Start with {@link semel.servlet.SemelFilter}. */
package semel.servlet;
