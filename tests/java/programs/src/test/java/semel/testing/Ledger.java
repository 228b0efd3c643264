package semel.testing;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Optional;
import java.util.function.BooleanSupplier;
import semel.Client;
import semel.LedgerException;
import semel.v1.AdmitRequest;
import semel.v1.ErrorReason;
import semel.v1.GetRequest;
import semel.v1.Key;
import semel.v1.Record;

/** A real {@code semel serve} on loopback, with a client that looks at its records. */
final class Ledger implements AutoCloseable {
  static final Duration PATIENCE = Duration.ofSeconds(60);

  final String url = "http://" + freeAddress();
  final Client client = Client.builder(url).resendFor(PATIENCE).build();
  private final String opsAddress = freeAddress();
  private final Process process;

  /** The policy's path starts at the root of the checkout, where the tests run. */
  Ledger(Path data, String policy) throws IOException {
    var command =
        new ProcessBuilder(
            System.getenv().getOrDefault("SEMEL_BINARY", "target/debug/semel"),
            "serve",
            "--data-dir=" + data,
            "--policy=" + policy,
            "--listen=" + url.replace("http://", ""),
            "--ops-listen=" + opsAddress);
    command.environment().clear();
    command.environment().put("SEMEL_LOG", "warn");
    process = command.inheritIO().redirectOutput(ProcessBuilder.Redirect.DISCARD).start();
    client.admit(AdmitRequest.newBuilder().setScope("is it up").build());
  }

  /** Returns the key's record, which a free key does not have. */
  Optional<Record> record(Key key) {
    try {
      return Optional.of(client.get(GetRequest.newBuilder().setKey(key).build()).getRecord());
    } catch (LedgerException error) {
      if (error.reason() != ErrorReason.ERROR_REASON_NO_RECORD) {
        throw error;
      }
      return Optional.empty();
    }
  }

  /** Returns how many calls have reached the ledger on a stream. */
  long streamedCalls() {
    try (var metrics = URI.create("http://" + opsAddress + "/metrics").toURL().openStream()) {
      return new String(metrics.readAllBytes(), UTF_8)
          .lines()
          .filter(line -> line.startsWith("semel_streamed_calls_total"))
          .mapToLong(line -> Long.parseLong(line.substring(line.lastIndexOf(' ') + 1)))
          .sum();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** Sends the process a signal, such as STOP or CONT. */
  void signal(String name) throws IOException {
    new ProcessBuilder("sh", "-c", "kill -" + name + " " + process.pid()).start().onExit().join();
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }

  static void eventually(BooleanSupplier condition) throws InterruptedException {
    long start = System.nanoTime();
    while (!condition.getAsBoolean()) {
      assertTrue(System.nanoTime() - start < PATIENCE.toNanos(), "the condition never came true");
      Thread.sleep(20);
    }
  }

  static String freeAddress() throws IOException {
    try (var socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return "127.0.0.1:" + socket.getLocalPort();
    }
  }
}
