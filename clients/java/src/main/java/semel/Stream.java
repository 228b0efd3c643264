package semel;

import com.google.protobuf.Message;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.Context;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import semel.v1.ErrorReason;
import semel.v1.LedgerGrpc;
import semel.v1.StreamRequest;
import semel.v1.StreamRequest.Call;
import semel.v1.StreamResponse;

/**
 * One call of {@code Ledger.Stream}, which carries many callers' calls.
 *
 * <p>The lock orders the writes, and keeps any call from joining a closed stream. No future is
 * completed under the lock.
 */
final class Stream extends ClientCall.Listener<StreamResponse> {
  /** A stream closes after one whole period without a call. */
  private static final Duration IDLE = Duration.ofSeconds(1);

  /** A larger request would hold up the calls behind it, so it is sent as a unary call. */
  private static final int MAX_REQUEST_BYTES = 16 << 10;

  /** The number of each method's field, which is the same in a call and in its answer. */
  private static final Map<MethodDescriptor<?, ?>, Integer> FIELDS =
      Map.of(
          LedgerGrpc.getReserveMethod(), Call.RESERVE_FIELD_NUMBER,
          LedgerGrpc.getCommitMethod(), Call.COMMIT_FIELD_NUMBER,
          LedgerGrpc.getExtendMethod(), Call.EXTEND_FIELD_NUMBER,
          LedgerGrpc.getReleaseMethod(), Call.RELEASE_FIELD_NUMBER,
          LedgerGrpc.getAdmitMethod(), Call.ADMIT_FIELD_NUMBER,
          LedgerGrpc.getSettleMethod(), Call.SETTLE_FIELD_NUMBER);

  private static final Metadata.Key<String> TRACEPARENT =
      Metadata.Key.of("traceparent", Metadata.ASCII_STRING_MARSHALLER);
  private static final Metadata.Key<String> TRACESTATE =
      Metadata.Key.of("tracestate", Metadata.ASCII_STRING_MARSHALLER);
  private static final Metadata.Key<byte[]> DETAILS =
      Metadata.Key.of("grpc-status-details-bin", Metadata.BINARY_BYTE_MARSHALLER);

  private final Map<Long, Unanswered> unanswered = new ConcurrentHashMap<>();
  private final Runnable onAnswer;
  private volatile ClientCall<StreamRequest, StreamResponse> duplex;
  private volatile boolean hasOpened;
  private volatile boolean isClosed;
  private boolean isIdle;
  private long lastId;

  private record Unanswered(int field, CompletableFuture<Object> reply) {}

  Stream(Runnable onAnswer) {
    this.onAnswer = onAnswer;
  }

  static boolean canCarry(MethodDescriptor<?, ?> method, Object request) {
    return FIELDS.containsKey(method)
        && request instanceof Message message
        && message.getSerializedSize() <= MAX_REQUEST_BYTES;
  }

  void open(Channel channel, Metadata credential) {
    // In one caller's context, the stream would end when that caller's own client hangs up.
    Context.ROOT.run(
        () -> {
          duplex = channel.newCall(LedgerGrpc.getStreamMethod(), CallOptions.DEFAULT);
          duplex.start(this, credential);
          duplex.request(1);
        });
    Futures.after(IDLE, this::closeIfIdle);
  }

  boolean hasOpened() {
    return hasOpened;
  }

  /** A closed stream takes no more calls, but may still bring answers. */
  boolean isClosed() {
    return isClosed;
  }

  /**
   * Makes one call, whose future fails as a unary call's does. Returns null, and sends nothing, if
   * the stream is not open.
   */
  @SuppressWarnings("unchecked") // The method's field of an answer holds an R.
  <Q, R> CompletableFuture<R> send(
      MethodDescriptor<Q, R> method, Q request, Metadata headers, Duration timeout) {
    int field = FIELDS.get(method);
    var call =
        Call.newBuilder()
            .setField(Call.getDescriptor().findFieldByNumber(field), request)
            .setTraceparent(Objects.toString(headers.get(TRACEPARENT), ""))
            .setTracestate(Objects.toString(headers.get(TRACESTATE), ""));
    call.getTimeoutBuilder().setSeconds(timeout.toSeconds()).setNanos(timeout.toNanosPart());
    var reply = new CompletableFuture<Object>();
    long id;
    synchronized (this) {
      if (!hasOpened || isClosed) {
        return null;
      }
      id = ++lastId;
      isIdle = false;
      unanswered.put(id, new Unanswered(field, reply));
      // gRPC joins the messages that are ready into one write.
      duplex.sendMessage(StreamRequest.newBuilder().addCalls(call.setId(id)).build());
    }
    var deadline = Futures.after(timeout, () -> timeOut(reply));
    reply.whenComplete(
        (value, failure) -> {
          deadline.cancel(false);
          unanswered.remove(id);
          // One address may stand for many replicas, so later calls leave one that is failing.
          if (failure != null && blamesReplica(FailedCall.of(failure).error())) {
            close();
          }
        });
    return (CompletableFuture<R>) reply;
  }

  @Override
  public void onMessage(StreamResponse message) {
    hasOpened = true;
    onAnswer.run();
    if (message.getClosing()) {
      close();
    }
    message.getAnswersList().forEach(this::deliver);
    duplex.request(1);
  }

  /** Whatever ended the stream, it says nothing of any one call, so each may be sent again. */
  @Override
  public void onClose(Status status, Metadata trailers) {
    synchronized (this) {
      isClosed = true;
    }
    var why = Objects.toString(status.getDescription(), status.getCode().name());
    var ended =
        Status.UNAVAILABLE.withDescription("the stream ended: " + why).withCause(status.getCause());
    for (var call : unanswered.values()) {
      call.reply().completeExceptionally(ended.asRuntimeException());
    }
  }

  private void deliver(StreamResponse.Answer answer) {
    var call = unanswered.get(answer.getId());
    if (call == null) {
      return;
    }
    var field = StreamResponse.Answer.getDescriptor().findFieldByNumber(call.field());
    if (answer.hasField(field)) {
      call.reply().complete(answer.getField(field));
      return;
    }
    var failure = answer.getFailure();
    var status = failure.getCode() == 0 ? Status.INTERNAL : Status.fromCodeValue(failure.getCode());
    var details = new Metadata();
    details.put(DETAILS, answer.getFailureDetails().toByteArray());
    var error = status.withDescription(failure.getMessage()).asRuntimeException(details);
    call.reply().completeExceptionally(error);
  }

  private synchronized void close() {
    if (!isClosed) {
      isClosed = true;
      if (hasOpened) {
        duplex.halfClose();
      }
    }
  }

  private void closeIfIdle() {
    synchronized (this) {
      if (isIdle) {
        close();
      }
      isIdle = true;
    }
    if (isClosed && unanswered.isEmpty()) {
      duplex.cancel("the stream has no calls left", null);
    } else {
      Futures.after(IDLE, this::closeIfIdle);
    }
  }

  private static void timeOut(CompletableFuture<?> reply) {
    var late = Status.DEADLINE_EXCEEDED.withDescription("the ledger did not answer in time");
    reply.completeExceptionally(late.asRuntimeException());
  }

  private static boolean blamesReplica(LedgerException error) {
    return error.isPassing() && error.reason() != ErrorReason.ERROR_REASON_OVERLOADED;
  }
}
