package semel.jdbc;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import javax.sql.DataSource;
import semel.Attempt;
import semel.v1.Response;

/**
 * One attempt's receipt: either one that was {@link #found}, or an open transaction that will write
 * one. This is for adapters whose work does not fit in one call. Others use {@link Receipts#once}.
 */
public final class Receipt implements AutoCloseable {
  /**
   * Each lost race leaves a row for the next look to find, so two rounds are nearly always enough.
   */
  private static final int MAX_ROUNDS = 10;

  private final Attempt attempt;
  private final Map<String, Object> values;
  private Response found;
  private Transaction transaction;

  private Receipt(Attempt attempt, Map<String, Object> values) {
    this.attempt = attempt;
    this.values = values;
  }

  static Receipt open(DataSource database, String name, Attempt attempt) throws SQLException {
    var reservation = attempt.reservation();
    if (reservation.getToken().isEmpty()) {
      var exempt = new Receipt(attempt, Map.of());
      exempt.transaction = Transaction.begin(database);
      return exempt;
    }
    var resumed = attempt.resumed();
    boolean beganWithoutReceipts =
        reservation.getAttempt() > 1 && !name.equals(resumed.getLabelsOrDefault(Use.LABEL, null));
    if (beganWithoutReceipts) {
      // An operator must resolve this record, and looks for it by what stopped its work.
      attempt.setReleaseReason(resumed.getReleaseReason());
    }
    var use =
        new Use(
            reservation.getRecordId(),
            reservation.getKeyId(),
            reservation.getFingerprint(),
            reservation.getAttempt());
    var receipt = new Receipt(attempt, use.values());
    var retention = reservation.getRetention();
    receipt.values.put("retention", retention.getSeconds() + retention.getNanos() / 1e9);
    receipt.values.put("fence", reservation.getFence());

    for (int round = 0; round < MAX_ROUNDS; round++) {
      var rows = use.find(database);
      var earlier = use.receiptIn(rows);
      if (earlier.isPresent()) {
        return receipt.replaying(earlier.get());
      }
      if (use.conflictsWith(rows)) {
        throw RefusedException.conflict();
      }
      if (use.isBarredBy(rows)) {
        throw giveUp(attempt, "barred by the reconciler");
      }
      // The first attempt wrote no receipt here, so the lack of one proves nothing.
      if (beganWithoutReceipts) {
        throw RefusedException.unresolved();
      }
      if (receipt.begin(database, rows)) {
        return receipt;
      }
    }
    throw giveUp(attempt, "its receipt could not be opened");
  }

  /** Returns the response of work that is already done. Commit that, and do not run the work. */
  public Optional<Response> found() {
    return Optional.ofNullable(found);
  }

  /** Returns the connection for the work, where no receipt was found. */
  public Connection connection() {
    return transaction.forWork();
  }

  /** Writes the response into the receipt, and commits the work's transaction. */
  public void commit(Response response) throws SQLException {
    try (var open = transaction) {
      if (values.isEmpty()) {
        // After a failed statement, PostgreSQL would turn the commit into a silent rollback.
        open.run("SELECT 1", values);
      } else {
        values.putAll(Row.columnsOf(response));
        values.put("gives_back_claims", attempt.givesBackClaims());
        if (open.run(Sql.FILL, values).isEmpty()) {
          throw new SQLException("the work ended the transaction that it was given");
        }
      }
      open.commit();
    }
  }

  /** Rolls the transaction back, unless it was committed. */
  @Override
  public void close() throws SQLException {
    if (transaction != null) {
      transaction.close();
    }
  }

  private Receipt replaying(Row row) {
    found = row.response();
    if (row.givesBackClaims()) {
      attempt.giveBackClaims();
    }
    return this;
  }

  /**
   * Begins a transaction that has the receipt's row, unless another holder got there first. The
   * insert waits for an old holder whose transaction is still open.
   */
  private boolean begin(DataSource database, List<Row> rows) throws SQLException {
    transaction = Transaction.begin(database);
    try {
      if (!rows.isEmpty()) {
        transaction.run(Sql.RETIRE, values);
        transaction.run(Sql.UNBAR, values);
      }
      transaction.run(Sql.OPEN, values).forEach(id -> values.put("transaction_id", id));
    } catch (SQLException failure) {
      if (!Transaction.isLostRace(failure)) {
        throw failure;
      }
    } finally {
      if (!values.containsKey("transaction_id")) {
        transaction.close();
      }
    }
    return values.containsKey("transaction_id");
  }

  private static SQLException giveUp(Attempt attempt, String reason) {
    attempt.setReleaseReason(reason);
    return new SQLException("the attempt has ended: " + reason);
  }
}
