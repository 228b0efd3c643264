package semel.testing;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import com.google.gson.Gson;
import com.google.protobuf.ByteString;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.UUID;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestFactory;
import org.junit.jupiter.api.io.TempDir;
import semel.Attempt;
import semel.Client;
import semel.Work;
import semel.queue.QueueConsumer;
import semel.queue.Verdict;
import semel.v1.Key;
import semel.v1.LedgerGrpc;
import semel.v1.Payload;
import semel.v1.ReleaseRequest;
import semel.v1.ReserveRequest;
import semel.v1.Response;

/** Runs the queue wrapper's shared cases, which tests/queues/README.md describes, in both forms. */
final class QueueTest {
  private static Ledger ledger;
  private static Client down;

  record Case(String name, List<Delivery> deliveries) {}

  record Delivery(
      String namespace,
      String id,
      String body,
      Boolean resume,
      String ledger,
      String work,
      Delivery during,
      Integer attempt,
      String action,
      String reason,
      List<Integer> delay,
      String response) {}

  @BeforeAll
  static void start(@TempDir Path data) throws IOException {
    ledger = new Ledger(data, "tests/queues/policy.toml");
    down =
        Client.builder("http://" + Ledger.freeAddress())
            .resendFor(Duration.ZERO)
            .commitFor(Duration.ZERO)
            .build();
  }

  @AfterAll
  static void stop() {
    down.close();
    ledger.close();
  }

  @Test
  void aClosedClientMeansARetry() {
    var closed = Client.builder(ledger.url).build();
    closed.close();
    var consumer = new QueueConsumer(closed);
    var request = ReserveRequest.getDefaultInstance();
    assertEquals(Verdict.Action.RETRY, consumer.consume(request, attempt -> null).action());
    assertEquals(
        Verdict.Action.RETRY, consumer.consumeAsync(request, attempt -> null).join().action());
  }

  @TestFactory
  Stream<DynamicTest> blocking() throws IOException {
    return cases(true);
  }

  @TestFactory
  Stream<DynamicTest> asynchronous() throws IOException {
    return cases(false);
  }

  private static Stream<DynamicTest> cases(boolean isBlocking) throws IOException {
    String text = Files.readString(Path.of("tests/queues/cases.json"));
    return Stream.of(new Gson().fromJson(text, Case[].class))
        .map(
            one -> {
              String scope = UUID.randomUUID().toString();
              return dynamicTest(
                  one.name(), () -> one.deliveries().forEach(it -> deliver(it, scope, isBlocking)));
            });
  }

  private static void deliver(Delivery delivery, String scope, boolean isBlocking) {
    var consumer =
        new QueueConsumer(delivery.ledger() == null ? ledger.client : down, Duration.ofSeconds(7));
    var attempts = new ArrayList<Integer>();
    Work<IOException> work =
        attempt -> {
          attempts.add(attempt.reservation().getAttempt());
          if (delivery.during() != null) {
            deliver(delivery.during(), scope, isBlocking);
          }
          return end(Objects.toString(delivery.work(), "returns"), attempt);
        };
    var request = request(delivery, scope);
    var verdict =
        isBlocking
            ? consumer.consume(request, work)
            : consumer.consumeAsync(request, attempt -> completedFuture(work.run(attempt))).join();

    String action = verdict.action().name().toLowerCase(Locale.ROOT).replace('_', '-');
    assertEquals(
        delivery.action() + " " + delivery.reason(),
        action + " " + verdict.reason(),
        verdict.toString());
    assertEquals(Stream.ofNullable(delivery.attempt()).toList(), attempts);
    var bounds = Objects.requireNonNullElse(delivery.delay(), List.of(0, 0));
    double seconds = verdict.delay().toMillis() / 1e3;
    assertTrue(bounds.get(0) <= seconds && seconds <= bounds.get(1), verdict.toString());
    if (delivery.response() != null) {
      assertEquals(delivery.response(), verdict.response().orElseThrow().getBody().toStringUtf8());
    }
  }

  private static Response end(String how, Attempt attempt) throws IOException {
    switch (how) {
      case "fails" -> throw new IOException();
      case "no effect" -> throw attempt.noEffect(new IOException());
      case "is released" -> {
        var release = ReleaseRequest.newBuilder().setToken(attempt.reservation().getToken());
        ledger.client.call(LedgerGrpc.getReleaseMethod(), release.build());
      }
      default -> assertEquals("returns", how);
    }
    return Response.newBuilder().setBody(ByteString.copyFromUtf8("result")).build();
  }

  private static ReserveRequest request(Delivery delivery, String scope) {
    var key =
        Key.newBuilder().setScope(scope).setNamespace(Objects.toString(delivery.namespace(), ""));
    var body = ByteString.copyFromUtf8(Objects.toString(delivery.body(), "{}"));
    var request =
        ReserveRequest.newBuilder()
            .setKey(key.setValue(Objects.toString(delivery.id(), "event-1")))
            .setPayload(Payload.newBuilder().setContentType("application/json").setBody(body));
    return (delivery.resume() == null ? request : request.setResume(delivery.resume())).build();
  }
}
