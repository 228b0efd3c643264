package semel.queue;

import java.time.Duration;
import java.util.Optional;
import semel.v1.Response;

/**
 * What to tell the broker about one delivery.
 *
 * @param action what to do with the message
 * @param reason a word for logs and for the dead letter, such as {@code duplicate}
 * @param delay how long to wait before the retry, which is zero for the other actions
 * @param response the work's response or its replay, where there is one
 * @param error the work's or the ledger's failure, where there is one
 */
public record Verdict(
    Action action,
    String reason,
    Duration delay,
    Optional<Response> response,
    Optional<Throwable> error) {
  /** What to do with a message. */
  public enum Action {
    /** The message's work is done. */
    ACKNOWLEDGE,
    /** Have the message delivered again after the delay. */
    RETRY,
    /** No retry can help, so a person must look at the message. */
    DEAD_LETTER
  }
}
