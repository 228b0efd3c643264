package semel;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** Lets only so many calls run at once. The others wait, in the order in which they came. */
final class Places {
  private final Queue<CompletableFuture<Void>> waiting = new ArrayDeque<>();
  private int free;

  Places(int count) {
    free = count;
  }

  <T> CompletableFuture<T> run(Supplier<CompletableFuture<T>> call) {
    return take().thenCompose(unused -> call.get()).whenComplete((value, failure) -> giveBack());
  }

  private synchronized CompletableFuture<Void> take() {
    var turn = new CompletableFuture<Void>();
    if (free > 0) {
      free--;
      turn.complete(null);
    } else {
      waiting.add(turn);
    }
    return turn;
  }

  private synchronized void giveBack() {
    var next = waiting.poll();
    if (next == null) {
      free++;
    } else {
      // On this thread, a long queue of calls that fail at once would overflow the stack.
      Futures.after(Duration.ZERO, () -> next.complete(null));
    }
  }
}
