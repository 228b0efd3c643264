package semel.grpc;

import com.google.protobuf.Message;
import io.grpc.Context;
import io.grpc.Contexts;
import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.Status;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import semel.Answer;
import semel.Attempt;
import semel.LedgerException;
import semel.grpc.SemelInterceptor.Call;
import semel.v1.ErrorReason;
import semel.v1.Outcome;
import semel.v1.ReserveRequest;
import semel.v1.Response;

/** One unary call, from its request to an answer. The handler runs on the server's own thread. */
final class Exchange<Q, R> extends ServerCall.Listener<Q> {
  static final Context.Key<Attempt> ATTEMPT = Context.key("semel.attempt");

  private static final Logger LOG = LoggerFactory.getLogger(Exchange.class);

  /** How long an answer waits for its Commit or Release, which then goes on without it. */
  private static final long PATIENCE_SECONDS = 5;

  private final Settings settings;
  private final ServerCall<Q, R> call;
  private final Metadata metadata;
  private final ServerCallHandler<Q, R> next;
  private final CompletableFuture<Response> work = new CompletableFuture<>();
  private CompletableFuture<Answer> answer;
  private ServerCall.Listener<Q> handler = new ServerCall.Listener<>() {};
  private Q request;
  private boolean hasTooMany;
  private boolean holdsKey;

  Exchange(
      Settings settings, ServerCall<Q, R> call, Metadata metadata, ServerCallHandler<Q, R> next) {
    this.settings = settings;
    this.call = call;
    this.metadata = metadata;
    this.next = next;
  }

  @Override
  public void onMessage(Q message) {
    hasTooMany = request != null;
    request = message;
  }

  @Override
  public void onHalfClose() {
    if (hasTooMany || !(request instanceof Message message)) {
      call.close(
          Status.INTERNAL.withDescription("A unary call needs one protobuf request."),
          new Metadata());
      return;
    }
    String method = "/" + call.getMethodDescriptor().getFullMethodName();
    try {
      follow(settings.describe(new Call(method, metadata, message)));
    } catch (Refusal refusal) {
      Ending.<R>of(refusal.status).send(call, List.of());
    }
  }

  @Override
  public void onCancel() {
    if (holdsKey) {
      work.whenComplete((response, failure) -> handler.onCancel());
    } else {
      // A handler that is cancelled need not close its call, so its place is freed here.
      try {
        handler.onCancel();
      } finally {
        work.complete(Response.getDefaultInstance());
      }
    }
  }

  @Override
  public void onComplete() {
    handler.onComplete();
  }

  private void follow(ReserveRequest reserve) {
    var begun = new CompletableFuture<Attempt>();
    answer =
        settings
            .client()
            .onceAsync(
                reserve,
                attempt -> {
                  begun.complete(attempt);
                  return work;
                });
    try {
      CompletableFuture.anyOf(begun, answer).join();
    } catch (CompletionException failure) {
      requirePassWhenDown(reserve, failure.getCause());
      start(new HeldCall<>(call, false, ending -> ending.send(call, List.of())), Context.current());
      return;
    }
    if (!begun.isDone()) {
      answerInstead(answer.join());
      return;
    }
    var attempt = begun.join();
    if (attempt.isLost() || Context.current().isCancelled()) {
      reserve.getCostsMap().keySet().forEach(name -> attempt.setCost(name, 0));
      work.completeExceptionally(attempt.noEffect(new CancellationException()));
      throw Refusal.ledgerUnavailable();
    }
    handle(attempt);
  }

  private void requirePassWhenDown(ReserveRequest reserve, Throwable failure) {
    if (failure instanceof LedgerException error
        && error.reason() == ErrorReason.ERROR_REASON_BAD_REQUEST) {
      throw Refusal.badRequest(error.description());
    }
    LOG.warn("A Reserve failed: {}", failure.getMessage());
    boolean isDown = failure instanceof LedgerException error && error.isPassing();
    if (!isDown
        || !reserve.getKey().getValue().isEmpty()
        || !settings.passWhenDown().contains(reserve.getKey().getPath())) {
      throw Refusal.ledgerUnavailable();
    }
  }

  private void answerInstead(Answer instead) {
    Ending<R> ending =
        instead.outcome() == Outcome.OUTCOME_REPLAYED
            ? Ending.fromKept(instead.response(), call.getMethodDescriptor())
            : Ending.of(
                Refusal.byPolicy(
                        instead.outcome(),
                        instead.refusal().orElse(semel.v1.Refusal.getDefaultInstance()))
                    .status);
    ending.send(call, instead.response().getHeadersList());
  }

  private void handle(Attempt attempt) {
    holdsKey = !attempt.reservation().getToken().isEmpty();
    // A fork keeps the context's values, without its cancellation and its deadline.
    var context =
        (holdsKey ? Context.current().fork() : Context.current()).withValue(ATTEMPT, attempt);
    var held = new HeldCall<>(call, holdsKey, ending -> end(attempt, ending));
    try {
      start(held, context);
    } catch (Throwable failure) {
      // Kotlin and Lombok throw checked exceptions that no signature declares.
      if (work.isDone()) {
        LOG.warn("A handler failed after its answer", failure);
      } else if (attempt.markedNoEffect().filter(failure::equals).isPresent()) {
        var trailers = Status.trailersFromThrowable(failure);
        held.close(Status.fromThrowable(failure), trailers == null ? new Metadata() : trailers);
      } else {
        work.completeExceptionally(failure);
        ledgerIsTold().join();
        throw failure;
      }
    }
  }

  private void start(ServerCall<Q, R> held, Context context) {
    handler = Contexts.interceptCall(context, held, metadata, next);
    handler.onReady();
    handler.onMessage(request);
    handler.onHalfClose();
  }

  private void end(Attempt attempt, Ending<R> ending) {
    var status = ending.status();
    var code = status.getCode();
    // The handler's error reaches an interceptor only as its status, or as that status's cause.
    var harmless =
        attempt
            .markedNoEffect()
            .filter(
                marked ->
                    marked.equals(status.getCause())
                        || Status.fromThrowable(marked).equals(status));
    if (harmless.isPresent() || settings.freeCodes().contains(code)) {
      attempt.setReleaseReason("status " + code);
      work.completeExceptionally(attempt.noEffect(status.asException()));
    } else if (settings.abandonCodes().contains(code)) {
      attempt.setReleaseReason("status " + code);
      work.completeExceptionally(status.asException());
    } else {
      keep(ending);
    }
    var notRun = Status.UNAVAILABLE.withDescription("The call had no effect. Send it again.");
    var sent =
        harmless.isPresent() && code == Status.Code.UNKNOWN && status.getDescription() == null
            ? new Ending<R>(null, null, notRun, ending.trailers())
            : ending;
    ledgerIsTold()
        .thenRun(() -> sent.send(call, attempt.headers()))
        .exceptionally(
            failure -> {
              LOG.warn("An answer could not be sent", failure);
              return null;
            });
  }

  /** A reply that cannot be encoded abandons the attempt, whichever thread has sent it. */
  private void keep(Ending<R> ending) {
    try {
      work.complete(
          holdsKey ? ending.toKeep(call.getMethodDescriptor()) : Response.getDefaultInstance());
    } catch (Throwable failure) {
      work.completeExceptionally(failure);
      call.close(Status.INTERNAL.withCause(failure), new Metadata());
      throw failure;
    }
  }

  /** The client logs a failed Commit, and the caller still gets the handler's answer. */
  private CompletableFuture<Answer> ledgerIsTold() {
    return answer
        .exceptionally(failure -> null)
        .completeOnTimeout(null, PATIENCE_SECONDS, TimeUnit.SECONDS);
  }
}
