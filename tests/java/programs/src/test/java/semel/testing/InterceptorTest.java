package semel.testing;

import static java.util.concurrent.CompletableFuture.runAsync;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import interceptors.PaymentsGrpc;
import interceptors.Reply;
import interceptors.Request;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Server;
import io.grpc.ServerInterceptors;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import semel.grpc.SemelInterceptor;
import semel.v1.Key;
import semel.v1.Record;
import semel.v1.State;

/** What is particular to gRPC for Java. The shared rules are in tests/interceptors. */
final class InterceptorTest {
  private static Ledger ledger;
  private static Server server;
  private static ManagedChannel channel;

  private final String key = UUID.randomUUID().toString();

  /** The request's note says how this ends. */
  private static final class Payments extends PaymentsGrpc.PaymentsImplBase {
    @Override
    public void pay(Request request, StreamObserver<Reply> caller) {
      var attempt = SemelInterceptor.attempt().orElseThrow();
      var notFound = Status.NOT_FOUND.asRuntimeException();
      switch (request.getNote()) {
        case "throws a status" -> throw notFound;
        case "throws no effect" -> throw attempt.noEffect(new IllegalStateException());
        case "passes on no effect" -> caller.onError(attempt.noEffect(notFound));
        case "throws a checked exception" -> Payments.<Error>throwUndeclared(new IOException());
        case "closes twice" -> {
          caller.onError(notFound);
          caller.onError(Status.PERMISSION_DENIED.asException());
        }
        case "has no reply" -> caller.onCompleted();
        default ->
            runAsync(
                () -> {
                  caller.onNext(Reply.newBuilder().setText(UUID.randomUUID().toString()).build());
                  caller.onCompleted();
                });
      }
    }

    /** Throws as Kotlin code does, or a method with Lombok's SneakyThrows. */
    @SuppressWarnings("unchecked")
    private static <E extends Throwable> void throwUndeclared(Throwable failure) throws E {
      throw (E) failure;
    }
  }

  @BeforeAll
  static void start(@TempDir Path data) throws IOException {
    ledger = new Ledger(data, "tests/interceptors/policy.toml");
    var once = SemelInterceptor.builder(ledger.client).scope(call -> "acme").build();
    server =
        NettyServerBuilder.forAddress(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))
            .addService(ServerInterceptors.intercept(new Payments(), once))
            .build()
            .start();
    var plain = InsecureChannelCredentials.create();
    channel = Grpc.newChannelBuilderForAddress("127.0.0.1", server.getPort(), plain).build();
  }

  @AfterAll
  static void stop() {
    channel.shutdownNow();
    server.shutdownNow();
    ledger.close();
  }

  @Test
  void aReplyFromAnotherThreadIsReplayed() {
    assertEquals(pay("answers later"), pay("answers later"));
  }

  @ParameterizedTest
  @CsvSource({
    "throws a status, UNKNOWN, STATE_ABANDONED",
    "throws a checked exception, UNKNOWN, STATE_ABANDONED",
    "closes twice, NOT_FOUND, STATE_COMMITTED",
    "has no reply, INTERNAL, STATE_ABANDONED",
    "throws no effect, UNAVAILABLE,",
    "passes on no effect, NOT_FOUND,"
  })
  void aFailureEndsTheAttempt(String how, Status.Code code, State state) {
    assertEquals(
        code, assertThrows(StatusRuntimeException.class, () -> pay(how)).getStatus().getCode());
    var record = ledger.record(Key.newBuilder().setScope("acme").setValue(key).build());
    assertEquals(Optional.ofNullable(state), record.map(Record::getState));
  }

  @Test
  void aMistakenOptionIsRefusedAtOnce() {
    var builder = SemelInterceptor.builder(ledger.client);
    assertThrows(IllegalStateException.class, builder::build);
    List<Runnable> mistakes =
        List.of(
            () -> builder.scope("x-api-key"),
            () -> builder.scope("metadata:account-bin"),
            () -> builder.key("field:id, const:a"),
            () -> builder.freeCodes(Status.Code.OK),
            () -> builder.passWhenDown("GetPayout"));
    mistakes.forEach(mistake -> assertThrows(IllegalArgumentException.class, mistake::run));
  }

  private Reply pay(String how) {
    var request = Request.newBuilder().setRequestId(key).setNote(how).build();
    return PaymentsGrpc.newBlockingStub(channel).pay(request);
  }
}
