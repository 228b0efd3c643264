package semel.jdbc;

import java.sql.SQLException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;
import javax.sql.DataSource;

/** One use of a key at one of its attempts, and what the key's rows mean for that use. */
record Use(String recordId, String keyId, String fingerprint, long attempt) {
  /** The label that says that a record's work writes receipts. Its value names the database. */
  static final String LABEL = "receipts";

  /** A key id is 32 digits for the key, and then 16 for the endpoint. */
  private static final int KEY_DIGITS = 32;

  private static final String ANY_ENDPOINT = "0".repeat(16);
  private static final String LAST_ENDPOINT = "f".repeat(16);

  /** A fingerprint's word of this many digits names a request. */
  private static final int REQUEST_DIGITS = 32;

  Use {
    if (keyId.isEmpty()) {
      throw new IllegalStateException(
          "receipts need a key id, which a replica of version 0.1.0 does not send");
    }
  }

  /** Returns the statements' parameters, in a map that the caller may add to. */
  Map<String, Object> values() {
    var values = new HashMap<String, Object>();
    values.put("record_id", recordId);
    values.put("key_id", keyId);
    values.put("fingerprint", fingerprint);
    values.put("attempt", attempt);
    values.put("first_key_id", keyId.substring(0, KEY_DIGITS) + ANY_ENDPOINT);
    values.put("last_key_id", keyId.substring(0, KEY_DIGITS) + LAST_ENDPOINT);
    return values;
  }

  /** Reads in a transaction of its own, where SERIALIZABLE cannot count it against the work. */
  List<Row> find(DataSource database) throws SQLException {
    try (var transaction = Transaction.begin(database)) {
      return transaction.run(Sql.FIND, values(), Row::read);
    }
  }

  /** A record's own receipt counts at any age, since an abandoned record outlasts retention. */
  Optional<Row> receiptIn(List<Row> rows) {
    var own =
        rows.stream().filter(row -> row.recordId().equals(recordId) && row.fingerprint() != null);
    var same =
        rows.stream()
            .filter(
                row ->
                    row.isLive()
                        && sharedWords(row).anyMatch(word -> word.length() == REQUEST_DIGITS));
    return Stream.concat(own, same).findFirst();
  }

  /** This is for a use that has no receipt. */
  boolean conflictsWith(List<Row> rows) {
    boolean isPerScope = keyId.endsWith(ANY_ENDPOINT);
    return rows.stream()
        .filter(Row::isLive)
        .anyMatch(
            row ->
                isPerScope || row.keyId().equals(keyId) || sharedWords(row).findAny().isPresent());
  }

  /** This is for a use that has no receipt. */
  boolean isBarredBy(List<Row> rows) {
    return rows.stream()
        .anyMatch(row -> row.recordId().equals(recordId) && row.attempt() >= attempt);
  }

  private Stream<String> sharedWords(Row row) {
    var own = List.of(fingerprint.split(" "));
    return Stream.of(row.fingerprint().split(" "))
        .filter(word -> !word.isEmpty() && own.contains(word));
  }
}
