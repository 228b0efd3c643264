package semel.servlet;

import java.sql.SQLException;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import semel.Answer;
import semel.Attempt;
import semel.Client;
import semel.LedgerException;
import semel.jdbc.Receipt;
import semel.v1.ReserveRequest;
import semel.v1.Response;

/** A request's Reserve. Its work is the application, which runs on the container's threads. */
final class Reserved {
  private static final Logger LOG = LoggerFactory.getLogger(Reserved.class);

  /** How long a response waits for its Commit or Release, which then goes on without it. */
  private static final long PATIENCE_SECONDS = 5;

  private final CompletableFuture<Attempt> begun = new CompletableFuture<>();
  private final CompletableFuture<Response> ending = new CompletableFuture<>();
  private final CompletableFuture<Answer> answer;
  private volatile Receipt receipt;

  /**
   * Makes the Reserve, and waits for its outcome.
   *
   * @throws LedgerException if the Reserve fails
   */
  Reserved(Client client, ReserveRequest request) {
    answer =
        client.onceAsync(
            request,
            attempt -> {
              begun.complete(attempt);
              return ending;
            });
    try {
      CompletableFuture.anyOf(begun, answer).join();
    } catch (CompletionException failure) {
      throw failure.getCause() instanceof LedgerException error ? error : failure;
    }
  }

  /** Returns the ledger's own answer, if the application is not to run. */
  Optional<Answer> answerInstead() {
    return begun.isDone() ? Optional.empty() : Optional.of(answer.join());
  }

  Attempt attempt() {
    return begun.join();
  }

  boolean holdsKey() {
    return !attempt().reservation().getToken().isEmpty();
  }

  /** Makes the attempt's ending depend on a transaction. */
  void runIn(Receipt opened) {
    receipt = opened;
  }

  /** Commits the attempt's transaction, if it has one. This comes before {@link #commit}. */
  void keep(Response response) throws SQLException {
    if (receipt != null) {
      receipt.commit(response);
    }
  }

  void commit(Response response) {
    ending.complete(response);
    awaitLedger();
  }

  /** Rolls back and releases the attempt, unless it has already ended. */
  void fail(Throwable failure) {
    if (ending.isDone()) {
      return;
    }
    try {
      if (receipt != null) {
        receipt.close();
      }
    } catch (SQLException | RuntimeException broken) {
      LOG.warn("A transaction could not be rolled back: {}", broken.getMessage());
    }
    ending.completeExceptionally(failure);
    awaitLedger();
  }

  /** The client logs a failed Commit, and the end user still gets the application's answer. */
  private void awaitLedger() {
    answer
        .exceptionally(failure -> null)
        .completeOnTimeout(null, PATIENCE_SECONDS, TimeUnit.SECONDS)
        .join();
  }
}
