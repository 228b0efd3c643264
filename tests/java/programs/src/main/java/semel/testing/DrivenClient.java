package semel.testing;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import com.google.protobuf.MessageLite;
import io.grpc.TlsChannelCredentials;
import io.opentelemetry.context.Context;
import java.io.File;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.function.Function;
import java.util.function.Supplier;
import semel.Answer;
import semel.Attempt;
import semel.Client;
import semel.v1.AdmitRequest;
import semel.v1.BatchRequest;
import semel.v1.Checkpoint;
import semel.v1.GetRequest;
import semel.v1.GetUsageRequest;
import semel.v1.ReserveRequest;
import semel.v1.Response;
import semel.v1.SettleRequest;
import semel.v1.UpdateClaimsRequest;

/** Makes the driver's calls in the form that it was told to use. A blocking call gets a thread. */
record DrivenClient(Client client, boolean isBlocking) {
  /** Work that ends when the suite says so. */
  interface Script {
    CompletableFuture<Response> start(Attempt attempt);

    default Response run(Attempt attempt) throws Exception {
      try {
        return start(attempt).get();
      } catch (ExecutionException failure) {
        throw (Exception) failure.getCause();
      }
    }
  }

  static DrivenClient connect(JsonObject order) throws IOException {
    var builder = Client.builder(new Gson().fromJson(order.get("urls"), String[].class));
    if (order.has("token")) {
      builder.token(order.get("token").getAsString());
    }
    if (order.has("ca")) {
      var tls = TlsChannelCredentials.newBuilder().trustManager(file(order, "ca"));
      if (order.has("cert")) {
        tls.keyManager(file(order, "cert"), file(order, "key"));
      }
      builder.tls(tls.build());
    }
    if (order.has("resend_for_ms")) {
      builder.resendFor(Duration.ofMillis(order.get("resend_for_ms").getAsLong()));
    }
    if (order.has("commit_for_ms")) {
      builder.commitFor(Duration.ofMillis(order.get("commit_for_ms").getAsLong()));
    }
    return new DrivenClient(builder.build(), order.get("form").getAsString().equals("blocking"));
  }

  CompletableFuture<Answer> once(ReserveRequest request, Script script) {
    return either(
        () -> client.once(request, script::run), () -> client.onceAsync(request, script::start));
  }

  CompletableFuture<Answer> meter(AdmitRequest request, Script script) {
    return either(
        () -> client.meter(request, script::run), () -> client.meterAsync(request, script::start));
  }

  CompletableFuture<Void> checkpoint(Attempt attempt, Checkpoint saved) {
    return either(
        () -> {
          attempt.checkpoint(saved.getStep(), saved.getData());
          return null;
        },
        () -> attempt.checkpointAsync(saved.getStep(), saved.getData()));
  }

  CompletableFuture<Void> close() {
    return either(
        () -> {
          client.close();
          return null;
        },
        client::closeAsync);
  }

  CompletableFuture<? extends MessageLite> call(String method, byte[] bytes) throws IOException {
    return switch (method) {
      case "Admit" -> call(AdmitRequest.parseFrom(bytes), client::admit, client::admitAsync);
      case "Settle" -> call(SettleRequest.parseFrom(bytes), client::settle, client::settleAsync);
      case "Get" -> call(GetRequest.parseFrom(bytes), client::get, client::getAsync);
      case "Batch" -> call(BatchRequest.parseFrom(bytes), client::batch, client::batchAsync);
      case "GetUsage" ->
          call(GetUsageRequest.parseFrom(bytes), client::getUsage, client::getUsageAsync);
      case "UpdateClaims" ->
          call(
              UpdateClaimsRequest.parseFrom(bytes),
              client::updateClaims,
              client::updateClaimsAsync);
      default -> throw new IllegalArgumentException("unknown method " + method);
    };
  }

  private <Q, R> CompletableFuture<R> call(
      Q request, Function<Q, R> blocking, Function<Q, CompletableFuture<R>> async) {
    return either(() -> blocking.apply(request), () -> async.apply(request));
  }

  private <T> CompletableFuture<T> either(
      Callable<T> blocking, Supplier<CompletableFuture<T>> async) {
    if (!isBlocking) {
      return async.get();
    }
    var result = new CompletableFuture<T>();
    var traced = Context.current().wrap(blocking);
    var thread =
        new Thread(
            () -> {
              try {
                result.complete(traced.call());
              } catch (Exception failure) {
                result.completeExceptionally(failure);
              }
            });
    thread.setDaemon(true);
    thread.start();
    return result;
  }

  private static File file(JsonObject order, String name) {
    return new File(order.get(name).getAsString());
  }
}
