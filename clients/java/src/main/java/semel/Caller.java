package semel;

import io.grpc.MethodDescriptor;
import io.opentelemetry.context.Context;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.function.Predicate;
import semel.Replicas.Reply;

/** Makes the calls of one job, in that job's trace, each with its rule for sending it again. */
record Caller(Replicas replicas, Duration resendFor, Duration commitFor, Context trace) {
  <Q, R> CompletableFuture<Reply<R>> send(
      MethodDescriptor<Q, R> method,
      Q request,
      Duration duration,
      Predicate<LedgerException> isResent) {
    return replicas.send(method, request, trace, duration, isResent);
  }

  <Q, R> CompletableFuture<Reply<R>> call(MethodDescriptor<Q, R> method, Q request) {
    return send(method, request, resendFor, LedgerException::isPassing);
  }

  /** Makes a call whose loss would leave a key abandoned or a place taken. */
  <Q, R> CompletableFuture<Reply<R>> finish(MethodDescriptor<Q, R> method, Q request) {
    return send(method, request, commitFor, LedgerException::isNotFinal);
  }
}
