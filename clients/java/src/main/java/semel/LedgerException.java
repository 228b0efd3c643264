package semel;

import io.grpc.Status;
import java.util.Objects;
import semel.v1.ErrorReason;

/** The ledger refused a call, or could not be reached. */
public class LedgerException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Status.Code code;
  private final ErrorReason reason;
  private final String description;

  LedgerException(Status status, ErrorReason reason) {
    super(name(status.getCode(), reason) + ": " + status.getDescription(), status.getCause());
    this.code = status.getCode();
    this.reason = reason;
    this.description = Objects.toString(status.getDescription(), "");
  }

  LedgerException(LedgerException cause) {
    super(cause.getMessage(), cause);
    this.code = cause.code;
    this.reason = cause.reason;
    this.description = cause.description;
  }

  /** Returns the gRPC code. It is CANCELLED if the calling thread was interrupted. */
  public Status.Code code() {
    return code;
  }

  /** Returns the ledger's reason, which is UNSPECIFIED where the ledger itself did not answer. */
  public ErrorReason reason() {
    return reason;
  }

  /** Returns what went wrong, without the code or the reason. */
  public String description() {
    return description;
  }

  /** Returns whether the same call may succeed later, because the ledger was only unavailable. */
  public boolean isPassing() {
    return switch (code) {
      // A broken connection can have any of these codes.
      case UNAVAILABLE, UNKNOWN, CANCELLED, INTERNAL, DEADLINE_EXCEEDED -> true;
      // Without a reason, this code is HTTP/2's ENHANCE_YOUR_CALM.
      case RESOURCE_EXHAUSTED -> reason == ErrorReason.ERROR_REASON_UNSPECIFIED;
      default -> false;
    };
  }

  /** Also counts a refused credential as passing, as it is during a botched rotation. */
  boolean isPassingOrLockedOut() {
    return isPassing()
        || code == Status.Code.UNAUTHENTICATED
        || code == Status.Code.PERMISSION_DENIED;
  }

  /** A Commit, Release or Settle is sent again unless it can never succeed. */
  boolean isNotFinal() {
    return switch (reason) {
      case ERROR_REASON_RESERVATION_LOST,
          ERROR_REASON_ALREADY_COMMITTED,
          ERROR_REASON_UNREADABLE_RECORD ->
          false;
      default -> code != Status.Code.INVALID_ARGUMENT && code != Status.Code.OUT_OF_RANGE;
    };
  }

  private static String name(Status.Code code, ErrorReason reason) {
    return reason == ErrorReason.ERROR_REASON_UNSPECIFIED
        ? code.name()
        : reason.name().replace("ERROR_REASON_", "");
  }
}
