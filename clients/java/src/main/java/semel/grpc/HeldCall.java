package semel.grpc;

import io.grpc.ForwardingServerCall;
import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.Status;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;

/** The call as its handler sees it. The handler's answer is held back until the handler closes. */
final class HeldCall<Q, R> extends ForwardingServerCall.SimpleForwardingServerCall<Q, R> {
  private final boolean isDetached;
  private final Consumer<Ending<R>> onClose;
  private final AtomicBoolean isClosed = new AtomicBoolean();
  private Metadata headers;
  private R reply;

  /** A handler that is detached from its caller does not learn that the caller has cancelled. */
  HeldCall(ServerCall<Q, R> call, boolean isDetached, Consumer<Ending<R>> onClose) {
    super(call);
    this.isDetached = isDetached;
    this.onClose = onClose;
  }

  /** The interceptor has already asked for the request. */
  @Override
  public void request(int count) {}

  @Override
  public boolean isReady() {
    return isDetached || super.isReady();
  }

  @Override
  public boolean isCancelled() {
    return !isDetached && super.isCancelled();
  }

  @Override
  public void sendHeaders(Metadata sent) {
    headers = sent;
  }

  @Override
  public void sendMessage(R sent) {
    if (reply != null) {
      throw new IllegalStateException("a unary call has only one reply");
    }
    reply = sent;
  }

  @Override
  public void close(Status status, Metadata trailers) {
    // A second ending could overtake the first, which is the one that the ledger keeps.
    if (isClosed.getAndSet(true)) {
      throw new IllegalStateException("the call is already closed");
    }
    var ending =
        status.isOk() && reply == null
            ? Status.INTERNAL.withDescription("The handler completed without a reply.")
            : status;
    onClose.accept(new Ending<>(headers, reply, ending, trailers));
  }
}
