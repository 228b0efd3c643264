package semel;

import io.opentelemetry.context.Scope;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import semel.Replicas.Reply;
import semel.v1.CommitRequest;
import semel.v1.ExtendRequest;
import semel.v1.LedgerGrpc;
import semel.v1.Outcome;
import semel.v1.ReleaseRequest;
import semel.v1.ReserveResponse;
import semel.v1.Response;
import semel.v1.SettleRequest;

/** One request, from the reply to its Reserve or Admit until its Commit, Release or Settle. */
final class Run {
  private static final Logger LOG = LoggerFactory.getLogger(Run.class);
  private static final String NO_RESPONSE = "the work must return a Response, not null";

  private final Caller caller;
  private final ReserveResponse reply;
  private final Map<String, Long> estimates;
  private final Hold hold;
  private final Attempt attempt;

  Run(
      Caller caller,
      Reply<ReserveResponse> reserved,
      ExtendRequest asked,
      Map<String, Long> estimates,
      Executor executor) {
    this.caller = caller;
    this.estimates = estimates;
    reply = reserved.message();
    hold = new Hold(caller, asked, reply, reserved.sent());
    attempt = new Attempt(reply, hold, executor);
  }

  /** Runs the work on this thread, and completes {@code job} when the ledger has been told. */
  static <E extends Exception> Answer runHere(
      CompletableFuture<Run> reserving, Work<E> work, CompletableFuture<Void> job) throws E {
    Run run;
    try {
      run = Futures.await(reserving.copy());
    } catch (LedgerException error) {
      endJob(job, reserving.thenCompose(Run::forgo));
      throw error instanceof NotReservedException ? error : new NotReservedException(error);
    }
    if (!run.hasWork()) {
      job.complete(null);
      return run.answer(run.reply.getResponse());
    }

    Response response;
    try {
      response = Objects.requireNonNull(work.run(run.attempt), NO_RESPONSE);
    } catch (Throwable failure) {
      var released = endJob(job, run.fail(failure));
      if (!(failure instanceof InterruptedException)) {
        awaitUnlessInterrupted(released);
      }
      throw failure;
    }
    try {
      return Futures.await(endJob(job, run.succeed(response)));
    } catch (LedgerException error) {
      if (!run.reply.hasReservation()) {
        // Only an interrupt gets here, and work without a key has no response to save.
        return run.answer(response);
      }
      throw error instanceof NotCommittedException
          ? error
          : new NotCommittedException(error, response);
    }
  }

  /** Starts the work on the executor, unless the caller has given up on the answer by then. */
  static CompletableFuture<Answer> runOn(
      Executor executor,
      CompletableFuture<Run> reserving,
      AsyncWork work,
      CompletableFuture<Void> job) {
    var answer = new CompletableFuture<Answer>();
    var context = io.grpc.Context.current();
    var ending = reserving.thenCompose(run -> run.startOn(executor, context, work, answer));
    Futures.relay(endJob(job, ending), answer, executor);
    return answer;
  }

  private CompletableFuture<Answer> startOn(
      Executor executor, io.grpc.Context context, AsyncWork work, CompletableFuture<?> wanted) {
    if (!hasWork()) {
      return CompletableFuture.completedFuture(answer(reply.getResponse()));
    }
    var started = new CompletableFuture<CompletionStage<Answer>>();
    // A pool can queue a task and then fail, and the key must not be both freed and worked on.
    var isDecided = new AtomicBoolean();
    Runnable start =
        () -> {
          if (!isDecided.getAndSet(true)) {
            started.complete(wanted.isDone() ? forgo().thenApply(unused -> null) : run(work));
          }
        };
    Futures.submit(executor, context.wrap(start))
        .whenComplete(
            (submitted, rejection) -> {
              if (rejection != null && !isDecided.getAndSet(true)) {
                forgo().thenRun(() -> started.completeExceptionally(rejection));
              }
            });
    return started.thenCompose(ending -> ending);
  }

  @SuppressWarnings("try") // The scope makes the trace current, and needs no other use.
  private CompletionStage<Answer> run(AsyncWork work) {
    CompletionStage<Response> working;
    try (Scope unused = caller.trace().makeCurrent()) {
      working = work.start(attempt).thenApply(it -> Objects.requireNonNull(it, NO_RESPONSE));
    } catch (Throwable failure) {
      working = CompletableFuture.failedFuture(failure);
    }
    return working
        .handle(
            (response, failure) ->
                failure == null
                    ? succeed(response)
                    : fail(failure)
                        .thenCompose(unused -> CompletableFuture.<Answer>failedFuture(failure)))
        .thenCompose(ending -> ending);
  }

  private boolean hasWork() {
    return reply.hasReservation() || reply.getOutcome() == Outcome.OUTCOME_EXEMPT;
  }

  private Answer answer(Response response) {
    return new Answer(
        reply.getOutcome(),
        response.toBuilder().addAllHeaders(reply.getHeadersList()).build(),
        Optional.of(reply.getRefusal()).filter(refusal -> reply.hasRefusal()),
        reply.getUsageList());
  }

  private CompletableFuture<Answer> succeed(Response response) {
    var told = reply.hasReservation() ? commit(response) : settle();
    return told.whenComplete((unused, failure) -> hold.end()).thenApply(unused -> answer(response));
  }

  private CompletableFuture<Void> fail(Throwable failure) {
    // Parts of the work may still be running, and must start nothing more.
    hold.lost.complete(null);
    var told = reply.hasReservation() ? release(failure) : settle();
    return told.thenRun(hold::end);
  }

  /** Ends an attempt whose work never began. */
  private CompletableFuture<Void> forgo() {
    Messages.nothingSpent(estimates).forEach(attempt::setCost);
    return fail(attempt.noEffect(new CancellationException()));
  }

  /** This is tried even after a lapse, as the ledger accepts it unless the key was taken over. */
  private CompletableFuture<Void> commit(Response response) {
    var commit =
        CommitRequest.newBuilder()
            .setToken(reply.getReservation().getToken())
            .setResponse(Messages.fitToSend(response))
            .setGiveBackClaims(attempt.givesBackClaims())
            .putAllCosts(attempt.costs());
    return caller
        .finish(LedgerGrpc.getCommitMethod(), commit.build())
        .handle(
            (committed, failure) -> {
              if (Futures.cause(failure) instanceof LedgerException error) {
                // The caller may have gone, and would then never hear of it.
                LOG.error("The work of record {} is not committed: {}", id(), error.getMessage());
                throw new NotCommittedException(error, response);
              }
              return null;
            });
  }

  private CompletableFuture<Void> release(Throwable failure) {
    var release =
        ReleaseRequest.newBuilder()
            .setToken(reply.getReservation().getToken())
            .setNoEffect(attempt.markedNoEffect().equals(Optional.of(Futures.cause(failure))))
            .setReason(attempt.releaseReason(failure))
            .putAllCosts(attempt.costs());
    if (!release.getNoEffect()) {
      LOG.warn("Record {} is abandoned: {}", id(), release.getReason());
    }
    // After a failure the hold lapses, which also abandons the attempt.
    var released = caller.finish(LedgerGrpc.getReleaseMethod(), release.build());
    return logging(released, "Record " + id() + " could not be released");
  }

  /** Work that has no place to free and no true cost needs no second call. */
  private CompletableFuture<Void> settle() {
    var costs = attempt.costs();
    if (reply.getTicket().isEmpty() || (!reply.hasHold() && costs.isEmpty())) {
      return CompletableFuture.completedFuture(null);
    }
    var settle = SettleRequest.newBuilder().setTicket(reply.getTicket()).putAllCosts(costs);
    var settled = caller.finish(LedgerGrpc.getSettleMethod(), settle.build());
    return logging(settled, "A ticket could not be settled");
  }

  private String id() {
    return reply.getReservation().getRecordId();
  }

  private static CompletableFuture<Void> logging(CompletableFuture<?> call, String what) {
    return call.handle(
        (unused, failure) -> {
          if (failure != null) {
            LOG.warn("{}: {}", what, Futures.cause(failure).getMessage());
          }
          return null;
        });
  }

  /** Returns a copy of the last step, which the caller can cancel without ending the job early. */
  private static <T> CompletableFuture<T> endJob(
      CompletableFuture<Void> job, CompletableFuture<T> lastStep) {
    return lastStep.whenComplete((value, failure) -> job.complete(null)).copy();
  }

  private static void awaitUnlessInterrupted(CompletableFuture<Void> released) {
    try {
      Futures.await(released);
    } catch (LedgerException interrupted) {
      // The Release goes on, and the caller gets the work's own failure.
    }
  }
}
