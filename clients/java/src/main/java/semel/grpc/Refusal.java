package semel.grpc;

import com.google.common.base.Ascii;
import com.google.protobuf.Any;
import com.google.protobuf.Duration;
import com.google.rpc.ErrorInfo;
import com.google.rpc.RetryInfo;
import io.grpc.Status.Code;
import semel.v1.Outcome;

/** A call that is turned away before its handler, by the policy or by the interceptor itself. */
final class Refusal extends RuntimeException {
  private static final long serialVersionUID = 1;

  final com.google.rpc.Status status;

  private Refusal(Code code, semel.v1.Refusal refusal) {
    super(refusal.getMessage(), null, false, false);
    var info =
        ErrorInfo.newBuilder().setDomain("semel").setReason(Ascii.toUpperCase(refusal.getCode()));
    if (!refusal.getRule().isEmpty()) {
      info.putMetadata("rule", refusal.getRule());
    }
    var built =
        com.google.rpc.Status.newBuilder()
            .setCode(code.value())
            .setMessage(refusal.getMessage())
            .addDetails(Any.pack(info.build()));
    if (refusal.hasRetryAfter()) {
      built.addDetails(
          Any.pack(RetryInfo.newBuilder().setRetryDelay(refusal.getRetryAfter()).build()));
    }
    status = built.build();
  }

  static Refusal byPolicy(Outcome outcome, semel.v1.Refusal refusal) {
    var code =
        switch (outcome) {
          case OUTCOME_IN_PROGRESS -> Code.ABORTED;
          case OUTCOME_CONFLICT, OUTCOME_INVALID -> Code.INVALID_ARGUMENT;
          case OUTCOME_RATE_LIMITED, OUTCOME_QUOTA_EXCEEDED -> Code.RESOURCE_EXHAUSTED;
          case OUTCOME_NOT_REPLAYABLE -> Code.ALREADY_EXISTS;
          default -> Code.FAILED_PRECONDITION;
        };
    return new Refusal(code, refusal);
  }

  static Refusal noScope() {
    return new Refusal(
        Code.UNAUTHENTICATED, own("unauthenticated", "The call has no credential.").build());
  }

  static Refusal ambiguous(String message) {
    return new Refusal(Code.INVALID_ARGUMENT, own("ambiguous_request", message).build());
  }

  static Refusal badRequest(String message) {
    return new Refusal(Code.INVALID_ARGUMENT, own("bad_request", message).build());
  }

  static Refusal notKept() {
    String message = "The call with this idempotency key is done, but its response was not kept.";
    return new Refusal(Code.ALREADY_EXISTS, own("idempotency_response_not_kept", message).build());
  }

  static Refusal ledgerUnavailable() {
    String message = "This call was not run. Send it again shortly, with the same key.";
    var soon = Duration.newBuilder().setSeconds(1);
    return new Refusal(
        Code.UNAVAILABLE, own("ledger_unavailable", message).setRetryAfter(soon).build());
  }

  private static semel.v1.Refusal.Builder own(String code, String message) {
    return semel.v1.Refusal.newBuilder().setCode(code).setMessage(message);
  }
}
