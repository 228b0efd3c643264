package semel.jdbc;

import java.sql.SQLException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import javax.sql.DataSource;
import semel.Client;
import semel.LedgerException;
import semel.v1.AdminGrpc;
import semel.v1.CommitRequest;
import semel.v1.ErrorReason;
import semel.v1.GetRequest;
import semel.v1.LedgerGrpc;
import semel.v1.ListRecordsRequest;
import semel.v1.Record;
import semel.v1.ResolveRequest;
import semel.v1.ResolveResponse;
import semel.v1.State;

/** One pass that resolves the abandoned records which no client retries. */
final class Reconciler {
  private static final String LOCK_TIMEOUT = "55P03";
  private static final Set<ErrorReason> MOVED_ON =
      Set.of(
          ErrorReason.ERROR_REASON_WRONG_STATE,
          ErrorReason.ERROR_REASON_NO_RECORD,
          ErrorReason.ERROR_REASON_RESERVATION_LOST);

  private final DataSource database;
  private final Client client;
  private final Reconciled result =
      new Reconciled(new ArrayList<>(), new ArrayList<>(), new LinkedHashMap<>());

  Reconciler(DataSource database, Client client) {
    this.database = database;
    this.client = client;
  }

  /** Without an endpoint, only records that have the label are listed. */
  Reconciled run(String name, String namespace, String endpoint) throws SQLException {
    var request =
        ListRecordsRequest.newBuilder()
            .setNamespace(namespace)
            .setState(State.STATE_ABANDONED)
            .setEndpoint(endpoint)
            .putAllLabels(endpoint.isEmpty() ? Map.of(Use.LABEL, name) : Map.of());
    do {
      var page = client.call(AdminGrpc.getListRecordsMethod(), request.build());
      for (Record record : page.getRecordsList()) {
        if (record.getLabelsOrDefault(Use.LABEL, name).equals(name)) {
          reconcile(
              new Use(
                  record.getId(), record.getKeyId(), record.getFingerprint(), record.getAttempt()));
        }
      }
      request.setPageToken(page.getNextPageToken());
    } while (!request.getPageToken().isEmpty());
    return result;
  }

  private void reconcile(Use use) throws SQLException {
    try {
      findOrBar(use).ifPresentOrElse(receipt -> commit(use, receipt), () -> free(use));
    } catch (SQLException failure) {
      if (!LOCK_TIMEOUT.equals(failure.getSQLState())) {
        throw failure;
      }
      result.left().put(use.recordId(), "its transaction is still open");
    } catch (LedgerException error) {
      if (!MOVED_ON.contains(error.reason())) {
        throw error;
      }
      result.left().put(use.recordId(), "someone else has taken it up");
    }
  }

  /** Returns nothing if the attempts so far have no receipt, and can never get one. */
  private Optional<Row> findOrBar(Use use) throws SQLException {
    while (true) {
      var receipt = use.receiptIn(use.find(database));
      if (receipt.isPresent() || bar(use)) {
        return receipt;
      }
    }
  }

  private boolean bar(Use use) throws SQLException {
    try (var transaction = Transaction.begin(database)) {
      transaction.run(Sql.LIMIT_WAIT, Map.of());
      boolean isBarred = !transaction.run(Sql.BAR, use.values()).isEmpty();
      transaction.commit();
      return isBarred;
    } catch (SQLException failure) {
      if (!Transaction.isLostRace(failure)) {
        throw failure;
      }
      return false;
    }
  }

  private void commit(Use use, Row receipt) {
    if (receipt.givesBackClaims()) {
      // Only a Commit can give claims back.
      var taken = resolve(use, ResolveRequest.newBuilder().setTakeOver(true)).getReservation();
      var commit =
          CommitRequest.newBuilder().setToken(taken.getToken()).setResponse(receipt.response());
      client.call(LedgerGrpc.getCommitMethod(), commit.setGiveBackClaims(true).build());
    } else {
      resolve(use, ResolveRequest.newBuilder().setResponse(receipt.response()));
    }
    result.committed().add(use.recordId());
  }

  private void free(Use use) {
    // The record is read again, since its attempt may have gone on until it was barred.
    var found = client.get(GetRequest.newBuilder().setRecordId(use.recordId()).build());
    if (found.getRecord().hasCheckpoint()) {
      result
          .left()
          .put(use.recordId(), "its checkpoint says that work was done outside the database");
    } else {
      resolve(use, ResolveRequest.newBuilder().setNoEffect(true));
      result.freed().add(use.recordId());
    }
  }

  private ResolveResponse resolve(Use use, ResolveRequest.Builder verdict) {
    var request = verdict.setRecordId(use.recordId()).setAttempt((int) use.attempt());
    return client.call(AdminGrpc.getResolveMethod(), request.build());
  }
}
