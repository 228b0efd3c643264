package semel;

import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.function.Predicate;
import semel.v1.GetRequest;
import semel.v1.LedgerGrpc;
import semel.v1.ReleaseRequest;
import semel.v1.ReserveRequest;
import semel.v1.State;

/**
 * Frees the keys of Reserves whose answers nobody got. Such a Reserve may still have applied, and
 * its key would then be abandoned although no work ran.
 */
final class Withdrawals {
  /** The least that one request counts for. */
  private static final int MIN_REQUEST_BYTES = 4 << 10;

  /** How long a client that is closing waits for the next withdrawal to end. */
  private static final Duration DRAIN_PATIENCE = Duration.ofSeconds(2);

  /** The bytes that the requests which wait to be withdrawn may add up to. */
  private final Semaphore room = new Semaphore(64 << 20);

  /** More at once would overload a ledger that has just come back. */
  private final Places turns = new Places(32);

  private final Set<CompletableFuture<?>> underWay = ConcurrentHashMap.newKeySet();

  /** Frees the key once the ledger is back, as far as memory allows. */
  void add(Caller caller, ReserveRequest request) {
    int size = Math.max(request.getSerializedSize(), MIN_REQUEST_BYTES);
    if (request.getKey().getValue().isEmpty() || !room.tryAcquire(size)) {
      return;
    }
    var giveUp = Moment.now().plus(caller.commitFor());
    // A withdrawal fails where the key has no record. Any other failure leaves the hold to lapse.
    var ended = turns.run(() -> withdraw(caller, request, giveUp)).exceptionally(failure -> null);
    underWay.add(ended);
    ended.thenRun(
        () -> {
          underWay.remove(ended);
          room.release(size);
        });
  }

  /** Waits for as long as withdrawals keep ending, which they do not in an outage. */
  CompletableFuture<Void> drain() {
    var waitedFor = Set.copyOf(underWay);
    var all = CompletableFuture.allOf(waitedFor.toArray(CompletableFuture<?>[]::new));
    return CompletableFuture.anyOf(all, Futures.pause(DRAIN_PATIENCE))
        .thenCompose(
            unused ->
                !all.isDone() && waitedFor.stream().anyMatch(CompletableFuture::isDone)
                    ? drain()
                    : CompletableFuture.completedFuture(null));
  }

  private static CompletableFuture<Void> withdraw(
      Caller caller, ReserveRequest request, Moment giveUp) {
    Predicate<LedgerException> isResent = LedgerException::isPassingOrLockedOut;
    var get = GetRequest.newBuilder().setKey(request.getKey()).build();
    // Only the attempt's id can win this record back, because the call takes nothing over.
    var again =
        request.toBuilder()
            .setWait(com.google.protobuf.Duration.getDefaultInstance())
            .setResume(false)
            .setCost(0)
            .build();
    return caller
        .send(LedgerGrpc.getGetMethod(), get, giveUp.left(), isResent)
        .thenCompose(
            found ->
                found.message().getRecord().getState() == State.STATE_COMMITTED
                    ? CompletableFuture.completedFuture("")
                    : caller
                        .send(LedgerGrpc.getReserveMethod(), again, giveUp.left(), isResent)
                        .thenApply(reply -> reply.message().getReservation().getToken()))
        .thenCompose(token -> release(caller, token, request, giveUp));
  }

  private static CompletableFuture<Void> release(
      Caller caller, String token, ReserveRequest request, Moment giveUp) {
    if (token.isEmpty()) {
      return CompletableFuture.completedFuture(null);
    }
    var release =
        ReleaseRequest.newBuilder()
            .setToken(token)
            .setNoEffect(true)
            .putAllCosts(Messages.nothingSpent(request.getCostsMap()))
            .build();
    return caller
        .send(LedgerGrpc.getReleaseMethod(), release, giveUp.left(), LedgerException::isNotFinal)
        .thenApply(reply -> null);
  }
}
