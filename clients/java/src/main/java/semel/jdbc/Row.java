package semel.jdbc;

import com.google.gson.Gson;
import com.google.protobuf.ByteString;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import semel.Client;
import semel.v1.Header;
import semel.v1.Response;

/**
 * A row of the table. One whose fingerprint is null is a bar and no receipt: it stops the attempts
 * up to its own from getting a receipt.
 */
record Row(
    String recordId,
    String keyId,
    String fingerprint,
    long attempt,
    Response response,
    boolean givesBackClaims,
    boolean isExpired) {
  private static final Gson GSON = new Gson();

  static Row read(ResultSet row) throws SQLException {
    var response = Response.newBuilder().setStatus((int) row.getLong("status"));
    for (String[] header : GSON.fromJson(row.getString("headers"), String[][].class)) {
      response.addHeaders(Header.newBuilder().setName(header[0]).setValue(header[1]));
    }
    byte[] body = row.getBytes("body");
    response
        .setBodyOmitted(body == null)
        .setBody(body == null ? ByteString.EMPTY : ByteString.copyFrom(body));
    return new Row(
        row.getString("record_id"),
        row.getString("key_id"),
        row.getString("fingerprint"),
        row.getLong("attempt"),
        response.build(),
        row.getBoolean("gives_back_claims"),
        row.getBoolean("is_expired"));
  }

  static Map<String, Object> columnsOf(Response response) {
    var headers =
        response.getHeadersList().stream().map(it -> List.of(it.getName(), it.getValue()));
    boolean isKept =
        !response.getBodyOmitted() && response.getBody().size() <= Client.MAX_RESPONSE_BYTES;
    var columns = new HashMap<String, Object>();
    columns.put("status", Integer.toUnsignedLong(response.getStatus()));
    columns.put("headers", GSON.toJson(headers.toList()));
    columns.put("body", isKept ? response.getBody().toByteArray() : null);
    return columns;
  }

  boolean isLive() {
    return keyId != null && !isExpired;
  }
}
