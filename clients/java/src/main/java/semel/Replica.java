package semel;

import com.google.protobuf.Empty;
import io.grpc.CallOptions;
import io.grpc.ChannelCredentials;
import io.grpc.ClientCall;
import io.grpc.ConnectivityState;
import io.grpc.Context;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.TlsChannelCredentials;
import io.grpc.protobuf.ProtoUtils;
import java.net.URI;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * The connection to one replica.
 *
 * <p>A Reserve may rightly wait for a minute, so a call's deadline cannot find a frozen replica.
 * gRPC for Java sends a ping at most every 10 s, and has no timeout for a handshake. So this class
 * asks a silent replica for its health, and gives up on the replica's calls if no answer comes.
 */
final class Replica {
  private static final Duration QUIET = Duration.ofSeconds(2);
  private static final Duration PROBE_TIMEOUT = Duration.ofSeconds(3);
  private static final Duration RECONNECT_INTERVAL = Duration.ofMillis(100);

  private static final MethodDescriptor<Empty, Empty> HEALTH_CHECK =
      MethodDescriptor.newBuilder(
              ProtoUtils.marshaller(Empty.getDefaultInstance()),
              ProtoUtils.marshaller(Empty.getDefaultInstance()))
          .setType(MethodDescriptor.MethodType.UNARY)
          .setFullMethodName("grpc.health.v1.Health/Check")
          .build();

  private final ManagedChannel channel;
  private final Streams streams;
  private final Set<CompletableFuture<?>> inFlight = ConcurrentHashMap.newKeySet();
  private final AtomicBoolean isWatched = new AtomicBoolean();
  private volatile Moment lastAnswer = Moment.now();
  private volatile Moment nextReconnect = Moment.now();

  Replica(String url, ChannelCredentials tls) {
    boolean isSecure = url.startsWith("https://");
    if (!isSecure && (!url.startsWith("http://") || tls != null)) {
      throw new IllegalArgumentException(
          "'"
              + url
              + "' must start with https://, or with http:// where there are no TLS settings");
    }
    var parts = URI.create(url);
    if (parts.getHost() == null || !parts.getPath().matches("/?")) {
      throw new IllegalArgumentException("'" + url + "' must have a host, and no path");
    }
    var usual = isSecure ? TlsChannelCredentials.create() : InsecureChannelCredentials.create();
    int port = parts.getPort() >= 0 ? parts.getPort() : isSecure ? 443 : 80;
    channel =
        Grpc.newChannelBuilderForAddress(parts.getHost(), port, tls == null ? usual : tls)
            .directExecutor()
            .disableRetry()
            .disableServiceConfigLookUp()
            .proxyDetector(address -> null)
            .maxInboundMessageSize(Integer.MAX_VALUE)
            .build();
    streams = new Streams(channel, () -> lastAnswer = Moment.now());
  }

  /** Makes one call. The future fails with a StatusRuntimeException. */
  <Q, R> CompletableFuture<R> send(
      MethodDescriptor<Q, R> method,
      Q request,
      Metadata headers,
      Duration timeout,
      boolean mayStream) {
    // By itself, gRPC would shun a replica that is back for up to two minutes.
    if (channel.getState(false) == ConnectivityState.TRANSIENT_FAILURE
        && nextReconnect.hasPassed()) {
      nextReconnect = Moment.now().plus(RECONNECT_INTERVAL);
      channel.enterIdle();
    }
    var stream = mayStream && Stream.canCarry(method, request) ? streams.forCall(headers) : null;
    var streamed = stream == null ? null : stream.send(method, request, headers, timeout);
    var reply = streamed == null ? start(method, request, headers, timeout) : streamed;
    inFlight.add(reply);
    reply.whenComplete((value, failure) -> inFlight.remove(reply));
    watch();
    return reply;
  }

  void close() {
    channel.shutdownNow();
  }

  private <Q, R> CompletableFuture<R> start(
      MethodDescriptor<Q, R> method, Q request, Metadata headers, Duration timeout) {
    var reply = new CompletableFuture<R>();
    // In the caller's context, the call would be cancelled when the caller's own client hangs up.
    Context.ROOT.run(
        () -> {
          var call = channel.newCall(method, CallOptions.DEFAULT.withDeadlineAfter(timeout));
          call.start(new Listener<>(reply), headers);
          call.request(1);
          call.sendMessage(request);
          call.halfClose();
          reply.whenComplete(
              (value, failure) -> {
                if (failure != null) {
                  call.cancel("the replica has stopped answering", null);
                }
              });
        });
    return reply;
  }

  private void watch() {
    if (!inFlight.isEmpty() && isWatched.compareAndSet(false, true)) {
      Futures.pause(QUIET)
          .thenCompose(unused -> probe())
          .whenComplete(
              (unused, failure) -> {
                isWatched.set(false);
                watch();
              });
    }
  }

  /** Any answer will do, even a refusal. */
  private CompletableFuture<?> probe() {
    if (inFlight.isEmpty() || !lastAnswer.plus(QUIET).hasPassed()) {
      return CompletableFuture.completedFuture(null);
    }
    return start(HEALTH_CHECK, Empty.getDefaultInstance(), new Metadata(), PROBE_TIMEOUT)
        .whenComplete(
            (value, failure) -> {
              if (failure != null
                  && Status.fromThrowable(failure).getCode() == Status.Code.DEADLINE_EXCEEDED
                  && lastAnswer.plus(PROBE_TIMEOUT).hasPassed()) {
                giveUp();
              }
            });
  }

  private void giveUp() {
    var stuck = Set.copyOf(inFlight);
    channel.enterIdle();
    var status = Status.UNAVAILABLE.withDescription("the replica has stopped answering");
    stuck.forEach(reply -> reply.completeExceptionally(status.asRuntimeException()));
  }

  private final class Listener<R> extends ClientCall.Listener<R> {
    private final CompletableFuture<R> reply;
    private R message;

    Listener(CompletableFuture<R> reply) {
      this.reply = reply;
    }

    @Override
    public void onMessage(R received) {
      message = received;
      lastAnswer = Moment.now();
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      if (!status.isOk()) {
        reply.completeExceptionally(status.asRuntimeException(trailers));
      } else if (message == null) {
        var empty = Status.INTERNAL.withDescription("the reply has no message");
        reply.completeExceptionally(empty.asRuntimeException());
      } else {
        reply.complete(message);
      }
    }
  }
}
