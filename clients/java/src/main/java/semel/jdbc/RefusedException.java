package semel.jdbc;

import com.google.gson.Gson;
import com.google.protobuf.ByteString;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import semel.Answer;
import semel.v1.Header;
import semel.v1.Outcome;
import semel.v1.Refusal;
import semel.v1.Response;

/**
 * The receipts refuse a request as the ledger would have. {@link Receipts#open} throws this, and
 * {@link Receipts#once} turns it into an answer.
 */
public final class RefusedException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Outcome outcome;
  private final int status;
  private final String code;

  private RefusedException(Outcome outcome, int status, String code, String message) {
    super(message);
    this.outcome = outcome;
    this.status = status;
    this.code = code;
  }

  /** Returns the refusal for a receipt whose body was not kept. */
  public static RefusedException notReplayable() {
    return new RefusedException(
        Outcome.OUTCOME_NOT_REPLAYABLE,
        410,
        "idempotency_response_not_kept",
        "The request with this idempotency key is done, but its response was not kept.");
  }

  static RefusedException conflict() {
    return new RefusedException(
        Outcome.OUTCOME_CONFLICT,
        409,
        "idempotency_conflict",
        "This idempotency key was used with a different request.");
  }

  static RefusedException unresolved() {
    return new RefusedException(
        Outcome.OUTCOME_UNRESOLVED,
        409,
        "idempotency_unresolved",
        "A request with this idempotency key was interrupted and may have taken effect.");
  }

  /** Returns the HTTP status. */
  public int status() {
    return status;
  }

  /** Returns the code for programs, such as {@code idempotency_conflict}. */
  public String code() {
    return code;
  }

  Answer answer() {
    String body = new Gson().toJson(Map.of("error", Map.of("code", code, "message", getMessage())));
    var response =
        Response.newBuilder()
            .setStatus(status)
            .addHeaders(Header.newBuilder().setName("content-type").setValue("application/json"))
            .setBody(ByteString.copyFromUtf8(body));
    var refusal = Refusal.newBuilder().setCode(code).setMessage(getMessage());
    return new Answer(outcome, response.build(), Optional.of(refusal.build()), List.of());
  }
}
