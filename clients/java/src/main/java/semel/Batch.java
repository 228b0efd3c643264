package semel;

import io.grpc.Status;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;
import semel.v1.BatchRequest;
import semel.v1.BatchResponse;
import semel.v1.ErrorReason;
import semel.v1.LedgerGrpc;

/** One Batch, in which each item is sent again for as long as a call of its own would be. */
final class Batch {
  private final Caller caller;
  private final List<BatchRequest.Item> given;
  private final List<BatchRequest.Item> items;
  private final List<BatchResponse.Item> results;
  private final boolean endsAttempts;
  private final Moment giveUp;
  private final Backoff backoff = new Backoff();

  /** The numbers of the items that have failed in a way that leaves unknown what they did. */
  private final Set<Integer> inDoubt = ConcurrentHashMap.newKeySet();

  Batch(Caller caller, BatchRequest request) {
    this.caller = caller;
    given = request.getItemsList();
    items = given.stream().map(Batch::prepared).toList();
    var none = Collections.nCopies(items.size(), BatchResponse.Item.getDefaultInstance());
    results = Collections.synchronizedList(new ArrayList<>(none));
    endsAttempts = items.stream().anyMatch(Batch::endsAttempt);
    giveUp = Moment.now().plus(endsAttempts ? caller.commitFor() : caller.resendFor());
  }

  CompletableFuture<BatchResponse> send() {
    return send(numbers(number -> true), giveUp.left())
        .thenCompose(unused -> resendFailed())
        .thenCompose(unused -> askAloneForLargeReplays())
        .thenApply(unused -> BatchResponse.newBuilder().addAllItems(results).build());
  }

  /** Frees the keys of the Reserves that have no answer, and may have applied. */
  void withdrawInDoubt(Withdrawals withdrawals) {
    withdraw(withdrawals, number -> inDoubt.contains(number) && !results.get(number).hasReserve());
  }

  /** Frees the keys that the batch acquired, for a caller who has given up on the reply. */
  void withdrawAcquired(Withdrawals withdrawals) {
    withdraw(withdrawals, number -> results.get(number).getReserve().hasReservation());
  }

  /** A caller who chose an attempt's id may have won it back and be at work, so that key stays. */
  private void withdraw(Withdrawals withdrawals, IntPredicate isLeft) {
    for (int number : numbers(isLeft.and(number -> lacksAttemptId(given.get(number))))) {
      withdrawals.add(caller, items.get(number).getReserve());
    }
  }

  private CompletableFuture<Void> send(List<Integer> numbers, Duration resendFor) {
    var request = BatchRequest.newBuilder();
    numbers.forEach(number -> request.addItems(items.get(number)));
    return caller
        .send(
            LedgerGrpc.getBatchMethod(),
            request.build(),
            resendFor,
            error -> {
              if (error.isPassing()) {
                inDoubt.addAll(numbers);
              }
              return endsAttempts ? error.isNotFinal() : error.isPassing();
            })
        .thenAccept(
            reply -> {
              for (int place = 0; place < numbers.size(); place++) {
                results.set(numbers.get(place), reply.message().getItems(place));
              }
            });
  }

  /** The store can fail some items and not others. The answers that came are never dropped. */
  private CompletableFuture<Void> resendFailed() {
    var failed = numbers(this::isResent);
    inDoubt.addAll(failed);
    if (failed.isEmpty() || giveUp.hasPassed()) {
      return CompletableFuture.completedFuture(null);
    }
    return Futures.pause(backoff.next())
        .thenCompose(unused -> send(failed, Duration.ZERO))
        .exceptionally(failure -> null)
        .thenCompose(unused -> resendFailed());
  }

  /** A replay that did not fit the reply fits one of its own. */
  private CompletableFuture<Void> askAloneForLargeReplays() {
    var full = ErrorReason.ERROR_REASON_BATCH_FULL;
    return CompletableFuture.allOf(
        numbers(number -> results.get(number).getFailure().getReason() == full).stream()
            .map(number -> send(List.of(number), caller.resendFor()).exceptionally(failure -> null))
            .toArray(CompletableFuture<?>[]::new));
  }

  private boolean isResent(int number) {
    if (!results.get(number).hasFailure()) {
      return false;
    }
    var failure = results.get(number).getFailure();
    var error = new LedgerException(Status.fromCodeValue(failure.getCode()), failure.getReason());
    return endsAttempt(items.get(number)) ? error.isNotFinal() : error.isPassing();
  }

  private List<Integer> numbers(IntPredicate isWanted) {
    return IntStream.range(0, items.size()).filter(isWanted).boxed().toList();
  }

  private static BatchRequest.Item prepared(BatchRequest.Item item) {
    if (lacksAttemptId(item)) {
      return item.toBuilder().setReserve(Messages.withNewAttemptId(item.getReserve())).build();
    }
    if (item.getCommit().hasResponse()) {
      var response = Messages.fitToSend(item.getCommit().getResponse());
      return item.toBuilder().setCommit(item.getCommit().toBuilder().setResponse(response)).build();
    }
    return item;
  }

  private static boolean lacksAttemptId(BatchRequest.Item item) {
    return item.hasReserve() && item.getReserve().getAttemptId().isEmpty();
  }

  private static boolean endsAttempt(BatchRequest.Item item) {
    return item.hasCommit() || item.hasRelease();
  }
}
