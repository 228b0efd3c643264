package semel;

import io.grpc.Status;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;
import semel.v1.ErrorReason;

/**
 * The client's threads, and its ways to wait.
 *
 * <p>The client's own steps are short, and run on the timer or on gRPC's threads. The caller's code
 * never runs there, so work that blocks cannot delay an Extend or a Commit.
 */
final class Futures {
  static final Executor DEFAULT_EXECUTOR = Executors.newCachedThreadPool(daemons("semel-work"));

  /** Completes the future of a blocking call, on which none of the caller's code waits to run. */
  static final Executor DIRECT = Runnable::run;

  private static final ScheduledThreadPoolExecutor TIMER =
      new ScheduledThreadPoolExecutor(1, daemons("semel-timer"));

  static {
    TIMER.setRemoveOnCancelPolicy(true);
    TIMER.setKeepAliveTime(1, TimeUnit.MINUTES);
    TIMER.allowCoreThreadTimeOut(true);
  }

  private Futures() {}

  static Future<?> after(Duration delay, Runnable step) {
    return TIMER.schedule(step, TimeUnit.NANOSECONDS.convert(delay), TimeUnit.NANOSECONDS);
  }

  static CompletableFuture<Void> pause(Duration delay) {
    var over = new CompletableFuture<Void>();
    after(delay, () -> over.complete(null));
    return over;
  }

  /** Returns the failure itself, without the wrappers that futures put around it. */
  static Throwable cause(Throwable failure) {
    boolean isWrapper =
        failure instanceof CompletionException || failure instanceof ExecutionException;
    return isWrapper && failure.getCause() != null ? cause(failure.getCause()) : failure;
  }

  /**
   * Gives the executor a task, and fails if the executor rejects it. The caller's executor is
   * called from a spare thread, because a full one may block, or run the task where it is called.
   */
  static CompletableFuture<Void> submit(Executor executor, Runnable task) {
    boolean isOwn = executor.equals(DEFAULT_EXECUTOR) || executor.equals(DIRECT);
    return CompletableFuture.completedFuture(null)
        .thenRunAsync(() -> executor.execute(task), isOwn ? DIRECT : DEFAULT_EXECUTOR);
  }

  /**
   * Completes {@code to} as {@code from} completes, on the executor. If that rejects the task, a
   * spare thread does it, so that work which was done is not reported as rejected.
   */
  static <T> void relay(CompletableFuture<T> from, CompletableFuture<T> to, Executor executor) {
    from.whenComplete(
        (value, failure) -> {
          Runnable complete =
              failure == null
                  ? () -> to.complete(value)
                  : () -> to.completeExceptionally(cause(failure));
          submit(executor, complete)
              .exceptionallyCompose(rejection -> submit(DEFAULT_EXECUTOR, complete))
              .whenComplete(
                  (unused, noThread) -> {
                    if (noThread != null) {
                      complete.run();
                    }
                  });
        });
  }

  /**
   * Waits as gRPC's blocking stubs do: an interrupt cancels the future, stays set on the thread,
   * and is reported as CANCELLED.
   */
  static <T> T await(CompletableFuture<T> future) {
    try {
      return future.get();
    } catch (InterruptedException interrupt) {
      Thread.currentThread().interrupt();
      if (!future.cancel(false) && !future.isCompletedExceptionally()) {
        return future.join();
      }
      var status = Status.CANCELLED.withDescription("the thread was interrupted");
      throw new LedgerException(status.withCause(interrupt), ErrorReason.ERROR_REASON_UNSPECIFIED);
    } catch (ExecutionException failure) {
      if (cause(failure) instanceof RuntimeException cause) {
        // The exception was made on one of the client's threads, whose stack helps nobody.
        cause.fillInStackTrace();
        throw cause;
      }
      throw new CompletionException(cause(failure));
    }
  }

  private static ThreadFactory daemons(String name) {
    return task -> {
      var thread = new Thread(task, name);
      thread.setDaemon(true);
      return thread;
    };
  }
}
