/** Runs the work of a queue's message once. Start with {@link semel.queue.QueueConsumer}. */
package semel.queue;
