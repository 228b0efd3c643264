package semel;

import java.util.concurrent.CompletionStage;
import semel.v1.Response;

/** Work that starts on the client's executor, and may end on any thread. */
@FunctionalInterface
public interface AsyncWork {
  /** Starts the work. The stage completes with the response that retries will get. */
  CompletionStage<Response> start(Attempt attempt) throws Exception;
}
