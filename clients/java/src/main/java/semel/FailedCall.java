package semel;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.ErrorInfo;
import com.google.rpc.RetryInfo;
import io.grpc.Status;
import io.grpc.protobuf.StatusProto;
import java.time.Duration;
import semel.v1.ErrorReason;

/** A failed call, with the time for which the ledger asks to be left alone. */
record FailedCall(LedgerException error, Duration askedPause) {
  static FailedCall of(Throwable thrown) {
    var status = Status.fromThrowable(thrown);
    var reason = ErrorReason.ERROR_REASON_UNSPECIFIED;
    var pause = Duration.ZERO;
    try {
      var trailers = Status.trailersFromThrowable(thrown);
      for (Any detail : StatusProto.fromStatusAndTrailers(status, trailers).getDetailsList()) {
        if (detail.is(ErrorInfo.class)) {
          reason = reason(detail.unpack(ErrorInfo.class));
        } else if (detail.is(RetryInfo.class)) {
          var delay = detail.unpack(RetryInfo.class).getRetryDelay();
          pause = Duration.ofSeconds(delay.getSeconds(), delay.getNanos());
        }
      }
    } catch (InvalidProtocolBufferException | IllegalArgumentException unreadable) {
      // Such details come from a proxy and not from the ledger, so only the code counts.
    }
    return new FailedCall(new LedgerException(status, reason), pause);
  }

  private static ErrorReason reason(ErrorInfo info) {
    var known = ErrorReason.getDescriptor().findValueByName("ERROR_REASON_" + info.getReason());
    return known != null && info.getDomain().equals("semel")
        ? ErrorReason.valueOf(known)
        : ErrorReason.ERROR_REASON_UNSPECIFIED;
  }
}
