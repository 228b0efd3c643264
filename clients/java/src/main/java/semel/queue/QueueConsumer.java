package semel.queue;

import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import semel.Answer;
import semel.AsyncWork;
import semel.Attempt;
import semel.Client;
import semel.LedgerException;
import semel.NotCommittedException;
import semel.Work;
import semel.queue.Verdict.Action;
import semel.v1.ErrorReason;
import semel.v1.ReserveRequest;
import semel.v1.Response;

/**
 * Runs the work of each delivery as {@link Client#once} does, and says what to tell the broker. It
 * never throws for a failure of the work or of the ledger. docs/reference/queues.md has the rules.
 */
public final class QueueConsumer {
  private final Client client;
  private final Duration retryDelay;

  /** Makes a consumer whose retries wait 5 s, unless the ledger names a time. */
  public QueueConsumer(Client client) {
    this(client, Duration.ofSeconds(5));
  }

  /** Makes a consumer whose retries wait this long, unless the ledger names a time. */
  public QueueConsumer(Client client, Duration retryDelay) {
    if (retryDelay.isNegative()) {
      throw new IllegalArgumentException("the delay of a retry cannot be negative");
    }
    this.client = Objects.requireNonNull(client);
    this.retryDelay = retryDelay;
  }

  /** Runs the work on this thread, unless the message's id, which is the key, was seen before. */
  public Verdict consume(ReserveRequest request, Work<?> work) {
    var delivery = new Delivery();
    try {
      return of(
          client.<Exception>once(
              request, attempt -> delivery.end(work.run(delivery.begin(attempt)))));
    } catch (Exception failure) {
      if (failure instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
      return delivery.verdict(failure);
    }
  }

  /** The asynchronous form of {@link #consume}. */
  public CompletableFuture<Verdict> consumeAsync(ReserveRequest request, AsyncWork work) {
    var delivery = new Delivery();
    AsyncWork noted = attempt -> work.start(delivery.begin(attempt)).thenApply(delivery::end);
    // A client that is closed throws at once, which must become a verdict too.
    return CompletableFuture.completedFuture(request)
        .thenCompose(given -> client.onceAsync(given, noted))
        .handle((answer, failure) -> failure == null ? of(answer) : delivery.verdict(failure));
  }

  private static Verdict of(Answer answer) {
    var response = Optional.of(answer.response());
    return switch (answer.outcome()) {
      case OUTCOME_ACQUIRED, OUTCOME_EXEMPT -> acknowledge("done", response, null);
      case OUTCOME_REPLAYED -> acknowledge("duplicate", response, null);
      case OUTCOME_NOT_REPLAYABLE -> acknowledge("duplicate", Optional.empty(), null);
      default -> {
        var refusal = answer.refusal().orElseThrow();
        var after = refusal.getRetryAfter();
        yield new Verdict(
            refusal.hasRetryAfter() ? Action.RETRY : Action.DEAD_LETTER,
            refusal.getCode(),
            Duration.ofSeconds(after.getSeconds(), after.getNanos()),
            Optional.empty(),
            Optional.empty());
      }
    };
  }

  private static Verdict acknowledge(String reason, Optional<Response> response, Throwable error) {
    return new Verdict(
        Action.ACKNOWLEDGE, reason, Duration.ZERO, response, Optional.ofNullable(error));
  }

  /** Notes how far the work came, since work can itself throw any of the client's exceptions. */
  private final class Delivery {
    private volatile Attempt attempt;
    private volatile boolean hasReturned;

    Attempt begin(Attempt begun) {
      attempt = begun;
      return begun;
    }

    Response end(Response response) {
      hasReturned = true;
      return response;
    }

    Verdict verdict(Throwable thrown) {
      var failure =
          thrown instanceof CompletionException && thrown.getCause() != null
              ? thrown.getCause()
              : thrown;
      if (hasReturned && failure instanceof NotCommittedException notCommitted) {
        return acknowledge("not_committed", Optional.of(notCommitted.response()), failure);
      }
      if (attempt != null) {
        boolean isHarmless = attempt.markedNoEffect().filter(failure::equals).isPresent();
        return retry(isHarmless ? "no_effect" : "failed", failure);
      }
      if (failure instanceof LedgerException error
          && error.reason() == ErrorReason.ERROR_REASON_BAD_REQUEST) {
        return new Verdict(
            Action.DEAD_LETTER,
            "bad_request",
            Duration.ZERO,
            Optional.empty(),
            Optional.of(failure));
      }
      return retry("ledger_unavailable", failure);
    }

    private Verdict retry(String reason, Throwable failure) {
      return new Verdict(Action.RETRY, reason, retryDelay, Optional.empty(), Optional.of(failure));
    }
  }
}
