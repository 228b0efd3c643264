package semel.testing;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.grpc.Context;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import semel.Client;
import semel.v1.AdmitRequest;

/** What is particular to Java's stream. The rest is in tests/clients/test_stream.py. */
final class StreamTest {
  private static final String POLICY = "examples/policies/quickstart.toml";

  @Test
  void aStreamOutlivesTheContextOfTheCallThatOpensIt(@TempDir Path data) throws Exception {
    var hungUp = Context.ROOT.withCancellation();
    hungUp.cancel(null);
    try (var ledger = new Ledger(data, POLICY);
        var client = Client.builder(ledger.url).build()) {
      Ledger.eventually(
          () -> {
            hungUp.run(() -> keepBusy(client));
            return ledger.streamedCalls() > 0;
          });
    }
  }

  @Test
  void theStreamCanBeTurnedOff(@TempDir Path data) throws Exception {
    try (var ledger = new Ledger(data, POLICY);
        var client = Client.builder(ledger.url).stream(false).build()) {
      long before = ledger.streamedCalls();
      for (int round = 0; round < 5; round++) {
        keepBusy(client);
      }
      assertEquals(before, ledger.streamedCalls());
    }
  }

  private static void keepBusy(Client client) {
    var calls = new CompletableFuture<?>[32];
    for (int index = 0; index < calls.length; index++) {
      calls[index] = client.admitAsync(AdmitRequest.newBuilder().setScope("busy").build());
    }
    CompletableFuture.allOf(calls).join();
  }
}
