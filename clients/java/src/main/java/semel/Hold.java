package semel;

import com.google.common.collect.Comparators;
import io.grpc.Status;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import semel.v1.Checkpoint;
import semel.v1.ExtendRequest;
import semel.v1.LedgerGrpc;
import semel.v1.ReserveResponse;

/** Keeps a key, or a place under a limit on concurrency, until the work has ended. */
final class Hold {
  private static final Logger LOG = LoggerFactory.getLogger(Hold.class);
  private static final Duration MIN_EXTEND_INTERVAL = Duration.ofMillis(100);
  private static final Duration PAUSE_AFTER_FAILURE = Duration.ofSeconds(1);

  /** Completes when the ledger refuses an Extend, the hold runs out, or the attempt ends. */
  final CompletableFuture<Void> lost = new CompletableFuture<>();

  private final Caller caller;
  private final ExtendRequest request;

  /** Until when the hold surely lasts. It is null for work that holds nothing. */
  private Moment until;

  private Future<?> lapse = CompletableFuture.completedFuture(null);
  private Future<?> nextExtend = CompletableFuture.completedFuture(null);
  private boolean hasEnded;

  /** Starts to extend what the reply holds. {@code asked} has the length that was asked for. */
  Hold(Caller caller, ExtendRequest asked, ReserveResponse reply, Moment sent) {
    this.caller = caller;
    var reservation = reply.getReservation();
    request =
        asked.toBuilder().setToken(reservation.getToken()).setTicket(reply.getTicket()).build();
    if (reply.hasReservation() || reply.hasHold()) {
      lastsUntil(sent.plus(reply.hasReservation() ? reservation.getHold() : reply.getHold()));
      extendLater(Duration.ZERO);
    }
  }

  boolean isLost() {
    Moment end;
    synchronized (this) {
      end = until;
    }
    // After a pause of the whole process, the work can get here before the timer does.
    if (end != null && end.hasPassed()) {
      lost.complete(null);
    }
    return lost.isDone();
  }

  CompletableFuture<Void> save(Checkpoint checkpoint) {
    return request.getToken().isEmpty()
        ? CompletableFuture.completedFuture(null)
        : extend(request.toBuilder().setCheckpoint(checkpoint).build());
  }

  void end() {
    synchronized (this) {
      hasEnded = true;
      lapse.cancel(false);
      nextExtend.cancel(false);
    }
    lost.complete(null);
  }

  private CompletableFuture<Void> extend(ExtendRequest extend) {
    return caller
        .call(LedgerGrpc.getExtendMethod(), extend)
        .thenAccept(reply -> lastsUntil(reply.sent().plus(reply.message().getHold())))
        .whenComplete(
            (unused, failure) -> {
              if (Futures.cause(failure) instanceof LedgerException error
                  && error.code() == Status.Code.FAILED_PRECONDITION) {
                end();
              }
            });
  }

  private synchronized void lastsUntil(Moment end) {
    if (!hasEnded && (until == null || end.isAfter(until))) {
      until = end;
      lapse.cancel(false);
      lapse = Futures.after(end.left(), () -> lost.complete(null));
    }
  }

  /** Extends with two thirds of the hold left, and also after a lapse, which an Extend can undo. */
  private synchronized void extendLater(Duration extraPause) {
    if (!hasEnded) {
      var pause = Comparators.max(until.left().dividedBy(3), MIN_EXTEND_INTERVAL).plus(extraPause);
      nextExtend =
          Futures.after(
              pause, () -> extend(request).whenComplete((unused, failure) -> goOn(failure)));
    }
  }

  private synchronized void goOn(Throwable failure) {
    if (failure != null && !hasEnded) {
      LOG.warn("A hold could not be extended: {}", Futures.cause(failure).getMessage());
    }
    extendLater(failure == null ? Duration.ZERO : PAUSE_AFTER_FAILURE);
  }
}
