package semel;

import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** The jobs that a closing client must wait for. */
final class UnderWay {
  private final Set<CompletableFuture<?>> jobs = ConcurrentHashMap.newKeySet();
  private boolean isClosed;

  /** Notes a job before it starts. The caller completes the returned future when the job ends. */
  synchronized CompletableFuture<Void> begin() {
    if (isClosed) {
      throw new IllegalStateException("the client is closed");
    }
    var job = new CompletableFuture<Void>();
    jobs.add(job);
    job.thenRun(() -> jobs.remove(job));
    return job;
  }

  /** Refuses new jobs only once none is left, because work under way may make calls of its own. */
  synchronized CompletableFuture<Void> close() {
    var left = jobs.stream().filter(job -> !job.isDone()).toArray(CompletableFuture<?>[]::new);
    isClosed = left.length == 0;
    var ended = CompletableFuture.allOf(left);
    return isClosed ? ended : ended.thenCompose(unused -> close());
  }
}
