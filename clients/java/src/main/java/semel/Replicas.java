package semel;

import com.google.common.collect.Comparators;
import io.grpc.ChannelCredentials;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.Context;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Predicate;
import semel.v1.LedgerGrpc;
import semel.v1.ReserveRequest;

/** Sends a call again, from replica to replica, until one answers. */
final class Replicas {
  /** How long one replica has to answer, on top of any wait that the call asks for. */
  private static final Duration ANSWER_TIMEOUT = Duration.ofSeconds(10);

  /** No policy sets a longer wait. */
  private static final long MAX_WAIT_SECONDS = 60;

  /**
   * A replica takes 2,048 calls at once on a connection. The rest queue here, where their timeouts
   * have not started yet.
   */
  private final Places calls = new Places(1664);

  /** Reserves leave places free, or duplicates would keep out the Commit that they wait for. */
  private final Places reserves = new Places(1408);

  /** Only so many Reserves may wait for another attempt, or they would keep out every other key. */
  private final Semaphore waiters = new Semaphore(1024);

  private final List<Replica> replicas;
  private final String token;
  private final boolean usesStream;

  /** Calls stay with one replica until it fails, so that they do not meet a dead one each time. */
  private final AtomicInteger current;

  private volatile boolean isClosed;

  /** A reply, with the moment when the answered call was sent, which is when a hold starts. */
  record Reply<R>(R message, Moment sent) {}

  Replicas(List<String> urls, String token, ChannelCredentials tls, boolean usesStream) {
    if (urls.isEmpty()) {
      throw new IllegalArgumentException("no replica was given");
    }
    this.token = token;
    this.usesStream = usesStream;
    replicas = urls.stream().map(url -> new Replica(url, tls)).toList();
    current = new AtomicInteger(ThreadLocalRandom.current().nextInt(urls.size()));
  }

  /** Sends the request until it gets a lasting answer, or until {@code resendFor} has passed. */
  <Q, R> CompletableFuture<Reply<R>> send(
      MethodDescriptor<Q, R> method,
      Q request,
      Context trace,
      Duration resendFor,
      Predicate<LedgerException> isResent) {
    var resending = new Resending<>(method, request, trace, resendFor, isResent);
    resending.tryNext();
    return resending.reply;
  }

  void close() {
    isClosed = true;
    replicas.forEach(Replica::close);
  }

  private final class Resending<Q, R> {
    final CompletableFuture<Reply<R>> reply = new CompletableFuture<>();
    private final MethodDescriptor<Q, R> method;
    private final Q request;
    private final Context trace;
    private final Duration resendFor;
    private final Predicate<LedgerException> isResent;
    private final Moment giveUp;
    private final Backoff backoff = new Backoff();
    private int replica = current.get();
    private int failures;

    Resending(
        MethodDescriptor<Q, R> method,
        Q request,
        Context trace,
        Duration resendFor,
        Predicate<LedgerException> isResent) {
      this.method = method;
      this.request = request;
      this.trace = trace;
      this.resendFor = resendFor;
      this.isResent = isResent;
      giveUp = Moment.now().plus(resendFor);
    }

    void tryNext() {
      var sending =
          method == LedgerGrpc.getReserveMethod()
              ? reserves.run(() -> calls.run(this::sendReserve))
              : calls.run(() -> sendOnce(request, ANSWER_TIMEOUT));
      sending.whenComplete(
          (answer, thrown) -> {
            if (thrown == null) {
              reply.complete(answer);
            } else {
              follow(FailedCall.of(Futures.cause(thrown)));
            }
          });
    }

    private void follow(FailedCall failed) {
      if (!isResent.test(failed.error()) || isClosed) {
        reply.completeExceptionally(failed.error());
        return;
      }
      int count = replicas.size();
      current.compareAndSet(replica, (replica + 1) % count);
      replica = (replica + 1) % count;
      failures++;
      // The first replica is tried twice, since one address may stand for many replicas.
      if (failures > count && giveUp.hasPassed()) {
        reply.completeExceptionally(failed.error());
        return;
      }
      var asked = Comparators.min(failed.askedPause(), resendFor);
      var pause = failures < count ? Duration.ZERO : Comparators.max(backoff.next(), asked);
      Futures.after(pause, this::tryNext);
    }

    @SuppressWarnings("unchecked") // For this method, Q is ReserveRequest.
    private CompletableFuture<Reply<R>> sendReserve() {
      var reserve = (ReserveRequest) request;
      if (!waiters.tryAcquire()) {
        var noWait = com.google.protobuf.Duration.getDefaultInstance();
        return sendOnce((Q) reserve.toBuilder().setWait(noWait).build(), ANSWER_TIMEOUT);
      }
      long asked = reserve.hasWait() ? reserve.getWait().getSeconds() + 1 : MAX_WAIT_SECONDS;
      var timeout = ANSWER_TIMEOUT.plusSeconds(Math.min(Math.max(asked, 0), MAX_WAIT_SECONDS));
      return sendOnce(request, timeout).whenComplete((answer, thrown) -> waiters.release());
    }

    private CompletableFuture<Reply<R>> sendOnce(Q message, Duration timeout) {
      var headers = new Metadata();
      if (token != null) {
        put(headers, "authorization", "Bearer " + token);
      }
      W3CTraceContextPropagator.getInstance().inject(trace, headers, Replicas::put);
      // A call is resent as a unary call, which a proxy can send to another replica.
      boolean mayStream = usesStream && failures == 0;
      var sent = Moment.now();
      return replicas
          .get(replica)
          .send(method, message, headers, timeout, mayStream)
          .thenApply(answer -> new Reply<>(answer, sent));
    }
  }

  private static void put(Metadata headers, String name, String value) {
    headers.put(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER), value);
  }
}
