package semel.servlet;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import semel.v1.Header;
import semel.v1.Response;

/** A whole HTTP response, which converts to the ledger's Response and back. */
record Reply(int status, Headers headers, ByteString body) {
  /** With this header set to true, an application says that it changed nothing. */
  static final String NO_EFFECT = "semel-no-effect";

  /** With this header, an application states its true costs. */
  static final String COST = "semel-cost";

  /** The hop-by-hop headers, and cookies, which belong to one session while a scope has many. */
  private static final Set<String> NEVER_REPLAYED =
      Set.of(
          "connection",
          "keep-alive",
          "proxy-authenticate",
          "proxy-authorization",
          "proxy-connection",
          "set-cookie",
          "te",
          "trailer",
          "transfer-encoding",
          "upgrade",
          NO_EFFECT,
          COST);

  private static final Pattern VALUE = Pattern.compile("[\\t\\x20-\\x7e\\x80-\\xff]*");

  static Reply fromKept(Response kept) {
    int status = kept.getStatus();
    return new Reply(
        status >= 200 && status < 600 ? status : status == 0 ? 200 : 500,
        replayable(sendable(kept.getHeadersList())),
        kept.getBody());
  }

  /** Leaves out the headers that HTTP cannot carry. */
  static Headers sendable(List<Header> headers) {
    return new Headers(
        headers.stream()
            .map(line -> Headers.line(line.getName(), asBytes(line.getValue()).trim()))
            .filter(line -> Headers.NAME.matcher(line.getName()).matches())
            .filter(line -> VALUE.matcher(line.getValue()).matches())
            .toList());
  }

  Response toKeep(boolean isWhole) {
    var kept = Response.newBuilder().setStatus(status).addAllHeaders(replayable(headers).lines());
    return (isWhole ? kept.setBody(body) : kept.setBodyOmitted(true)).build();
  }

  /** An operator or another kind of client may have committed a replay, so its length is unsure. */
  Reply framedFor(String method) {
    if (method.equals("HEAD")) {
      return new Reply(status, headers, ByteString.EMPTY);
    }
    var unframed = headers.without(Set.of("content-length"));
    return status == 204 || status == 304
        ? new Reply(status, unframed, ByteString.EMPTY)
        : new Reply(status, unframed.with("content-length", Integer.toString(body.size())), body);
  }

  /** A value that cannot be one byte for each character is sent as UTF-8. */
  private static String asBytes(String value) {
    boolean fits = value.chars().allMatch(character -> character <= 0xff);
    return fits ? value : new String(value.getBytes(UTF_8), ISO_8859_1);
  }

  private static Headers replayable(Headers headers) {
    return headers.without(NEVER_REPLAYED).without(headers.items("connection"));
  }
}
