package semel.testing;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.protobuf.MessageLite;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanContext;
import io.opentelemetry.api.trace.TraceFlags;
import io.opentelemetry.api.trace.TraceState;
import io.opentelemetry.context.Context;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeoutException;
import semel.Answer;
import semel.Attempt;
import semel.LedgerException;
import semel.NotCommittedException;
import semel.v1.AdmitRequest;
import semel.v1.AdmitResponse;
import semel.v1.Checkpoint;
import semel.v1.Outcome;
import semel.v1.ReserveRequest;
import semel.v1.ReserveResponse;
import semel.v1.Response;

/** The driver of the clients' suite. Its contract is in tests/clients/README.md. */
public final class Driver {
  private static final Gson GSON = new Gson();
  private static final String SECRET = "a secret";
  private static final CompletableFuture<Map<String, ?>> DONE = completedFuture(Map.of());

  private final Map<Integer, DrivenClient> clients = new HashMap<>();
  private final Map<Integer, Job> jobs = new ConcurrentHashMap<>();

  /** A {@code once} or a {@code meter}. */
  private static final class Job {
    final CompletableFuture<Response> ending = new CompletableFuture<>();
    DrivenClient client;
    CompletableFuture<Answer> answer;
    volatile Attempt attempt;
  }

  public static void main(String[] arguments) throws IOException {
    var driver = new Driver();
    var orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    orders.lines().forEach(line -> driver.answer(JsonParser.parseString(line).getAsJsonObject()));
  }

  private void answer(JsonObject order) {
    int id = order.get("id").getAsInt();
    CompletableFuture<? extends Map<String, ?>> reply;
    try {
      reply = trace(order).wrap(() -> obey(id, order)).call();
    } catch (Exception failure) {
      reply = CompletableFuture.failedFuture(failure);
    }
    reply.whenComplete(
        (fields, failure) -> write(id, failure == null ? fields : Map.of("error", error(failure))));
  }

  private CompletableFuture<? extends Map<String, ?>> obey(int id, JsonObject order)
      throws IOException {
    String what = order.get("do").getAsString();
    if (what.equals("connect")) {
      clients.put(id, DrivenClient.connect(order));
      return DONE;
    }
    if (order.has("work")) {
      return obey(jobs.get(order.get("work").getAsInt()), what, order);
    }
    var client = clients.get(order.get("client").getAsInt());
    return switch (what) {
      case "close" -> client.close().thenCompose(unused -> DONE);
      case "call" ->
          client
              .call(order.get("method").getAsString(), bytes(order, "request"))
              .thenApply(Driver::reply);
      default -> run(id, client, what.equals("once"), bytes(order, "request"));
    };
  }

  private static CompletableFuture<? extends Map<String, ?>> obey(
      Job job, String what, JsonObject order) throws IOException {
    switch (what) {
      case "checkpoint" -> {
        var checkpoint = Checkpoint.parseFrom(bytes(order, "checkpoint"));
        return job.client.checkpoint(job.attempt, checkpoint).thenCompose(unused -> DONE);
      }
      case "is_lost" -> {
        return completedFuture(Map.of("lost", job.attempt.isLost()));
      }
      case "wait_lost" -> {
        return job.attempt.whenLost().thenCompose(unused -> DONE);
      }
      case "cancel" -> {
        // Cancelling the answer leaves work that has started alone, so a caller cancels that too.
        job.answer.cancel(true);
        job.ending.cancel(true);
      }
      case "give_back_claims" -> job.attempt.giveBackClaims();
      case "set_costs" ->
          order
              .getAsJsonObject("costs")
              .asMap()
              .forEach((name, amount) -> job.attempt.setCost(name, amount.getAsLong()));
      case "return" -> job.ending.complete(Response.parseFrom(bytes(order, "response")));
      case "fail" ->
          job.ending.completeExceptionally(
              switch (order.get("how").getAsString()) {
                case "timeout" -> new TimeoutException(SECRET);
                case "no_effect" -> job.attempt.noEffect(new IOException(SECRET));
                default -> new IOException(SECRET);
              });
      default -> throw new IllegalArgumentException("unknown order " + what);
    }
    return DONE;
  }

  private CompletableFuture<Map<String, ?>> run(
      int id, DrivenClient client, boolean hasKey, byte[] request) throws IOException {
    var job = new Job();
    job.client = client;
    DrivenClient.Script script =
        attempt -> {
          job.attempt = attempt;
          write(id, Map.of("began", base64(attempt.reservation())));
          return job.ending;
        };
    jobs.put(id, job);
    job.answer =
        hasKey
            ? client.once(ReserveRequest.parseFrom(request), script)
            : client.meter(AdmitRequest.parseFrom(request), script);
    return job.answer.thenApply(answer -> reply(hasKey ? asReserve(answer) : asAdmit(answer)));
  }

  private static ReserveResponse asReserve(Answer answer) {
    var reply = ReserveResponse.newBuilder().setOutcome(answer.outcome());
    answer.refusal().ifPresent(reply::setRefusal);
    return reply.setResponse(answer.response()).addAllUsage(answer.usage()).build();
  }

  private static AdmitResponse asAdmit(Answer answer) {
    var reply = AdmitResponse.newBuilder().setAdmitted(answer.outcome() == Outcome.OUTCOME_EXEMPT);
    answer.refusal().ifPresent(reply::setRefusal);
    return reply.setResponse(answer.response()).addAllUsage(answer.usage()).build();
  }

  private static Map<String, Object> error(Throwable thrown) {
    var failure = thrown instanceof CompletionException ? thrown.getCause() : thrown;
    var error = new HashMap<String, Object>(Map.of("message", failure.toString()));
    error.put("kind", SECRET.equals(failure.getMessage()) ? "work" : "other");
    if (failure instanceof LedgerException refused) {
      error.put("kind", "ledger");
      error.put("code", refused.code().value());
      error.put("reason", refused.reason().name().replaceAll("ERROR_REASON_|UNSPECIFIED", ""));
    }
    if (failure instanceof NotCommittedException notCommitted) {
      error.put("kind", "not_committed");
      error.put("response", base64(notCommitted.response()));
    }
    return error;
  }

  private static Context trace(JsonObject order) {
    if (!order.has("traceparent")) {
      return Context.root();
    }
    String[] parts = order.get("traceparent").getAsString().split("-", -1);
    var flags = TraceFlags.fromHex(parts[3], 0);
    var parent = SpanContext.create(parts[1], parts[2], flags, TraceState.getDefault());
    return Context.root().with(Span.wrap(parent));
  }

  private static Map<String, ?> reply(MessageLite message) {
    return Map.of("reply", base64(message));
  }

  private static byte[] bytes(JsonObject order, String name) {
    return Base64.getDecoder().decode(order.get(name).getAsString());
  }

  private static String base64(MessageLite message) {
    return Base64.getEncoder().encodeToString(message.toByteArray());
  }

  private static void write(int id, Map<String, ?> fields) {
    var line = new HashMap<String, Object>(fields);
    line.put("id", id);
    System.out.writeBytes((GSON.toJson(line) + "\n").getBytes(UTF_8));
    System.out.flush();
  }
}
