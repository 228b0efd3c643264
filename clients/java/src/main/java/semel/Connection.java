package semel;

import io.grpc.MethodDescriptor;
import io.opentelemetry.context.Context;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import semel.Replicas.Reply;
import semel.v1.AdmitRequest;
import semel.v1.BatchRequest;
import semel.v1.BatchResponse;
import semel.v1.ExtendRequest;
import semel.v1.LedgerGrpc;
import semel.v1.ReserveRequest;

/** Starts a client's jobs, and waits for them when the client closes. */
final class Connection {
  final UnderWay underWay = new UnderWay();
  final Executor executor;

  private final Withdrawals withdrawals = new Withdrawals();
  private final Replicas replicas;
  private final Duration resendFor;
  private final Duration commitFor;

  Connection(Replicas replicas, Duration resendFor, Duration commitFor, Executor executor) {
    this.replicas = replicas;
    this.resendFor = resendFor;
    this.commitFor = commitFor;
    this.executor = executor;
  }

  CompletableFuture<Run> reserve(ReserveRequest given) {
    var caller = caller();
    var request = Messages.withNewAttemptId(Messages.fitToSend(given));
    var asked = extendingBy(request.hasHold() ? request.getHold() : null);
    var mayHaveApplied = new AtomicBoolean();
    return caller
        .send(
            LedgerGrpc.getReserveMethod(),
            request,
            resendFor,
            error -> {
              mayHaveApplied.compareAndSet(false, error.isPassing());
              return error.isPassing();
            })
        .handle(
            (reply, failure) -> {
              if (failure == null) {
                return new Run(caller, reply, asked, request.getCostsMap(), executor);
              }
              if (mayHaveApplied.get()) {
                withdrawals.add(caller, request);
              }
              throw new NotReservedException((LedgerException) failure);
            });
  }

  CompletableFuture<Run> admit(AdmitRequest request) {
    var caller = caller();
    var asked = extendingBy(request.hasHold() ? request.getHold() : null);
    return caller
        .call(LedgerGrpc.getAdmitMethod(), request)
        .handle(
            (reply, failure) -> {
              if (failure != null) {
                throw new NotReservedException((LedgerException) failure);
              }
              var admitted = new Reply<>(Messages.asReserve(reply.message()), reply.sent());
              return new Run(caller, admitted, asked, request.getCostsMap(), executor);
            });
  }

  /** Makes one call, whose future is completed on the given executor. */
  <Q, R> CompletableFuture<R> call(MethodDescriptor<Q, R> method, Q request, Executor completer) {
    var job = underWay.begin();
    boolean endsWork =
        method == LedgerGrpc.getCommitMethod()
            || method == LedgerGrpc.getReleaseMethod()
            || method == LedgerGrpc.getSettleMethod();
    var calling = endsWork ? caller().finish(method, request) : caller().call(method, request);
    calling.whenComplete((reply, failure) -> job.complete(null));
    var answer = new CompletableFuture<R>();
    Futures.relay(calling.thenApply(Reply::message), answer, completer);
    return answer;
  }

  CompletableFuture<BatchResponse> batch(BatchRequest request, Executor completer) {
    var batch = new Batch(caller(), request);
    var job = underWay.begin();
    var answer = new CompletableFuture<BatchResponse>();
    var sending =
        batch
            .send()
            .whenComplete(
                (reply, failure) -> {
                  batch.withdrawInDoubt(withdrawals);
                  answer.whenComplete(
                      (received, cancellation) -> {
                        if (cancellation != null) {
                          batch.withdrawAcquired(withdrawals);
                        }
                      });
                  job.complete(null);
                });
    Futures.relay(sending, answer, completer);
    return answer;
  }

  CompletableFuture<Void> close() {
    return underWay.close().thenCompose(unused -> withdrawals.drain()).thenRun(replicas::close);
  }

  private Caller caller() {
    return new Caller(replicas, resendFor, commitFor, Context.current());
  }

  private static ExtendRequest extendingBy(com.google.protobuf.Duration length) {
    var request = ExtendRequest.newBuilder();
    return (length == null ? request : request.setHold(length)).build();
  }
}
