package semel.jdbc;

import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.sql.DataSource;
import semel.Answer;
import semel.Attempt;
import semel.Client;
import semel.v1.Outcome;
import semel.v1.ReserveRequest;
import semel.v1.Response;

/**
 * Runs work in a PostgreSQL transaction that also keeps the work's response, so that a retry
 * resumes by itself after any crash. docs/reference/receipts.md has the protocol.
 */
public final class Receipts {
  /** The SQL that creates the table, for a migration tool. */
  public static final String MIGRATION = Sql.MIGRATION;

  /** This is a day more than the ledger keeps an abandoned record by default. */
  private static final Duration GRACE = Duration.ofDays(31);

  private static final int PIECE = 1000;

  private final DataSource database;
  private final String name;

  /**
   * Work in a transaction, which is committed when the work returns and rolled back if it throws.
   *
   * @param <E> a checked exception that the work can throw, besides SQLException
   */
  @FunctionalInterface
  public interface Work<E extends Exception> {
    /** Does the work, and returns the response that retries will get. */
    Response run(Attempt attempt, Connection transaction) throws SQLException, E;
  }

  /** Makes receipts whose name is {@code default}. */
  public Receipts(DataSource database) {
    this(database, "default");
  }

  /** The name tells the reconciler which records are this database's, where there are several. */
  public Receipts(DataSource database, String name) {
    this.database = Objects.requireNonNull(database);
    this.name = Objects.requireNonNull(name);
  }

  /**
   * Does what {@link Client#once} does, with the work in a transaction that also writes its
   * receipt. An answer that comes from a receipt has the outcome that the ledger would have given.
   */
  @SuppressWarnings("unchecked") // The work can throw no other checked exception than E.
  public <E extends Exception> Answer once(Client client, ReserveRequest request, Work<E> work)
      throws SQLException, E {
    var isFound = new AtomicBoolean();
    Answer answer;
    try {
      answer =
          client.<Exception>once(
              resuming(request),
              attempt -> {
                try (var receipt = open(request, attempt)) {
                  isFound.set(receipt.found().isPresent());
                  if (isFound.get()) {
                    return receipt.found().get();
                  }
                  var response = work.run(attempt, receipt.connection());
                  receipt.commit(Objects.requireNonNull(response, "the work's response"));
                  return response;
                }
              });
    } catch (RefusedException refused) {
      return refused.answer();
    } catch (SQLException | RuntimeException failure) {
      throw failure;
    } catch (Exception failure) {
      throw (E) failure;
    }
    if (!isFound.get()) {
      return answer;
    }
    return answer.response().getBodyOmitted()
        ? RefusedException.notReplayable().answer()
        : new Answer(Outcome.OUTCOME_REPLAYED, answer.response(), answer.refusal(), answer.usage());
  }

  /** Creates the table if it is missing. It is safe to call at every start. */
  public void migrate() throws SQLException {
    try (var transaction = Transaction.begin(database)) {
      if (transaction.run(Sql.IS_MIGRATED, Map.of()).isEmpty()) {
        transaction.run(Sql.MIGRATION, Map.of());
        transaction.commit();
      }
    }
  }

  /**
   * Commits the namespace's abandoned records that have a receipt, and frees those that never can.
   * Only records made with these receipts are touched. The client needs the right to call Admin.
   */
  public Reconciled reconcile(Client client, String namespace) throws SQLException {
    return new Reconciler(database, client).run(name, namespace, "");
  }

  /**
   * Reconciles every record of a route, such as "POST /payouts", whose work all writes receipts.
   */
  public Reconciled reconcile(Client client, String namespace, String endpoint)
      throws SQLException {
    if (endpoint.isBlank()) {
      throw new IllegalArgumentException("an endpoint is a route, such as \"POST /payouts\"");
    }
    return new Reconciler(database, client).run(name, namespace, endpoint);
  }

  /** Deletes the rows that expired over 31 days ago, and counts them. */
  public long prune() throws SQLException {
    return prune(GRACE, PIECE);
  }

  /**
   * Deletes the rows that expired over {@code grace} ago, {@code piece} at a time, and counts them.
   * The grace must be longer than any record stays abandoned, or its work could run again.
   */
  public long prune(Duration grace, int piece) throws SQLException {
    if (grace.isNegative() || piece < 1) {
      throw new IllegalArgumentException(
          "the grace cannot be negative, and a piece is at least one row");
    }
    var values = Map.of("grace", grace.toMillis() / 1e3, "piece", piece);
    long total = 0;
    int deleted;
    do {
      try (var transaction = Transaction.begin(database)) {
        deleted = transaction.run(Sql.PRUNE, values).size();
        transaction.commit();
      }
      total += deleted;
    } while (deleted == piece);
    return total;
  }

  /** For adapters: returns the request as it must be sent for {@link #open} to be used. */
  public ReserveRequest resuming(ReserveRequest request) {
    return request.toBuilder().setResume(true).putLabels(Use.LABEL, name).build();
  }

  /**
   * For adapters: finds the attempt's receipt, or begins the transaction that will write one. Fail
   * the attempt with whatever this throws, which is marked as having had no effect.
   *
   * @throws RefusedException if the key's receipt is for another request, or if the record's work
   *     began without receipts
   */
  public Receipt open(ReserveRequest request, Attempt attempt) throws SQLException {
    Runnable spendNothing =
        () -> request.getCostsMap().keySet().forEach(cost -> attempt.setCost(cost, 0));
    try {
      var receipt = Receipt.open(database, name, attempt);
      receipt.found().ifPresent(response -> spendNothing.run());
      return receipt;
    } catch (Throwable failure) {
      spendNothing.run();
      attempt.noEffect(failure);
      throw failure;
    }
  }
}
