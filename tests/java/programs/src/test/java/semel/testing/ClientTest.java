package semel.testing;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import com.google.protobuf.ByteString;
import io.grpc.Context;
import io.grpc.Status;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import semel.Client;
import semel.NotCommittedException;
import semel.NotReservedException;
import semel.v1.BatchRequest;
import semel.v1.Key;
import semel.v1.Record;
import semel.v1.ReserveRequest;
import semel.v1.Response;
import semel.v1.State;

/** What is particular to Java. The faults that all clients share are in tests/clients. */
@Timeout(value = 120, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
final class ClientTest {
  private static final Response PAID = Response.newBuilder().setStatus(201).build();

  private static Ledger ledger;

  private final Key key = newKey();
  private final ReserveRequest request = ReserveRequest.newBuilder().setKey(key).build();
  private final Client client = Client.builder(ledger.url).build();

  @BeforeAll
  static void start(@TempDir Path data) throws IOException {
    ledger = new Ledger(data, "examples/policies/quickstart.toml");
  }

  @AfterAll
  static void stop() {
    ledger.close();
  }

  @Test
  void anInterruptDuringTheReserveFreesTheKey() throws IOException {
    ledger.signal("STOP");
    Thread.currentThread().interrupt();
    var error =
        assertThrows(NotReservedException.class, () -> client.once(request, attempt -> fail()));
    ledger.signal("CONT");
    client.close();
    assertTrue(Thread.interrupted());
    assertEquals(Status.Code.CANCELLED, error.code());
    assertEquals(Optional.empty(), state());
  }

  @Test
  void anInterruptStopsNeitherTheCommitNorClose() throws IOException {
    var error =
        assertThrows(
            NotCommittedException.class,
            () ->
                client.once(
                    request,
                    attempt -> {
                      ledger.signal("STOP");
                      Thread.currentThread().interrupt();
                      return PAID;
                    }));
    ledger.signal("CONT");
    client.close();
    assertTrue(Thread.interrupted());
    assertEquals(PAID, error.response());
    assertEquals(Optional.of(State.STATE_COMMITTED), state());
  }

  @Test
  void interruptedWorkIsAbandoned() {
    assertThrows(
        InterruptedException.class,
        () ->
            client.once(
                request,
                attempt -> {
                  throw new InterruptedException();
                }));
    client.close();
    assertEquals("cancelled", ledger.record(key).orElseThrow().getReleaseReason());
  }

  @Test
  void workThatHasStartedIsCommittedAfterItsAnswerIsCancelled() {
    var started = new CompletableFuture<Void>();
    var ending = new CompletableFuture<Response>();
    var answer =
        client.onceAsync(
            request,
            attempt -> {
              started.complete(null);
              return ending;
            });
    started.join();
    answer.cancel(true);
    var closed = client.closeAsync();
    assertFalse(closed.isDone());
    ending.complete(PAID);
    closed.join();
    assertEquals(Optional.of(State.STATE_COMMITTED), state());
  }

  @Test
  void aCancelledBatchKeepsNoKey() throws IOException {
    ledger.signal("STOP");
    client.batchAsync(batch()).cancel(true);
    ledger.signal("CONT");
    client.close();
    assertEquals(Optional.empty(), state());
  }

  @Test
  void aCancelledGrpcContextDoesNotStopTheCalls() throws Exception {
    try (var context = Context.current().withCancellation()) {
      context.cancel(null);
      context.call(() -> client.once(request, attempt -> PAID));
    }
    assertEquals(Optional.of(State.STATE_COMMITTED), state());
  }

  @Test
  void noEffectSpeaksOnlyForItsOwnAttempt() {
    var inner = ReserveRequest.newBuilder().setKey(newKey()).build();
    var failure = new IOException();
    var thrown =
        assertThrows(
            IOException.class,
            () ->
                client.once(
                    request,
                    outer ->
                        client
                            .once(
                                inner,
                                attempt -> {
                                  throw attempt.noEffect(failure);
                                })
                            .response()));
    assertSame(failure, thrown);
    assertEquals(Optional.empty(), ledger.record(inner.getKey()));
    assertEquals(Optional.of(State.STATE_ABANDONED), state());
  }

  @Test
  void workWithoutAResponseIsAbandoned() {
    var answer = client.onceAsync(request, attempt -> completedFuture(null));
    var error = assertThrows(CompletionException.class, answer::join);
    assertInstanceOf(NullPointerException.class, error.getCause());
    assertEquals(Optional.of(State.STATE_ABANDONED), state());
  }

  @Test
  void workThatTheExecutorRejectsFreesItsKey() {
    var builder =
        Client.builder(ledger.url)
            .executor(
                task -> {
                  throw new RejectedExecutionException();
                });
    try (var full = builder.build()) {
      var answer = full.onceAsync(request, attempt -> fail());
      var error = assertThrows(CompletionException.class, answer::join);
      assertInstanceOf(RejectedExecutionException.class, error.getCause());
    }
    assertEquals(Optional.empty(), state());
  }

  @Test
  void workThatWasDoneIsAnsweredEvenIfTheExecutorHasShutDown() {
    var pool = Executors.newSingleThreadExecutor();
    try (var own = Client.builder(ledger.url).executor(pool).build()) {
      var answer =
          own.onceAsync(
              request,
              attempt -> {
                pool.shutdown();
                return completedFuture(PAID);
              });
      assertEquals(PAID.getStatus(), answer.join().response().getStatus());
    }
  }

  @Test
  void anExecutorThatRunsTasksWhereItIsCalledDoesNotStallTheClient() throws Exception {
    var own = Client.builder(ledger.url).executor(Runnable::run).build();
    ledger.signal("STOP");
    var answer =
        own.onceAsync(
            request,
            attempt -> {
              attempt.checkpointAsync(1, ByteString.EMPTY).get(20, TimeUnit.SECONDS);
              return completedFuture(PAID);
            });
    ledger.signal("CONT");
    assertEquals(PAID.getStatus(), answer.join().response().getStatus());
    own.close();
  }

  @Test
  void aStepOnAFutureMayCloseTheClient() {
    client.onceAsync(request, attempt -> completedFuture(PAID)).thenRun(client::close).join();
    assertThrows(IllegalStateException.class, () -> client.once(request, attempt -> fail()));

    var other = Client.builder(ledger.url).build();
    other.batchAsync(batch()).thenRun(other::close).join();
    assertThrows(IllegalStateException.class, () -> other.batch(batch()));
  }

  private BatchRequest batch() {
    return BatchRequest.newBuilder()
        .addItems(BatchRequest.Item.newBuilder().setReserve(request))
        .build();
  }

  private Optional<State> state() {
    return ledger.record(key).map(Record::getState);
  }

  private static Key newKey() {
    return Key.newBuilder().setScope(UUID.randomUUID().toString()).setValue("key").build();
  }
}
