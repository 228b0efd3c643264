package semel;

import semel.v1.Response;

/**
 * Work that runs on the caller's thread.
 *
 * @param <E> the checked exception that the work can throw, which reaches the caller unchanged
 */
@FunctionalInterface
public interface Work<E extends Exception> {
  /** Does the work, and returns the response that retries will get. */
  Response run(Attempt attempt) throws E;
}
