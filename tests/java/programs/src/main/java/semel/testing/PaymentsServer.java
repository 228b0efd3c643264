package semel.testing;

import com.google.gson.Gson;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.protobuf.Any;
import interceptors.PaymentsGrpc;
import interceptors.Reply;
import interceptors.Request;
import io.grpc.Context;
import io.grpc.Contexts;
import io.grpc.ForwardingServerCall;
import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.ServerInterceptors;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.protobuf.StatusProto;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import semel.Client;
import semel.grpc.SemelInterceptor;

/**
 * The interceptor's server for the gRPC scenarios. tests/interceptors/README.md has its contract.
 */
public final class PaymentsServer extends PaymentsGrpc.PaymentsImplBase {
  private static final Context.Key<String> SCRIPT = Context.key("script");

  private final Path folder;

  private PaymentsServer(Path folder) {
    this.folder = folder;
  }

  public static void main(String[] arguments) throws IOException, InterruptedException {
    var folder = Path.of(arguments[0]);
    var clients = new HashMap<String, Client>();
    for (JsonElement entry :
        JsonParser.parseString(Files.readString(folder.resolve("servers.json"))).getAsJsonArray()) {
      var options = entry.getAsJsonObject().getAsJsonObject("options");
      var client =
          clients.computeIfAbsent(
              options.remove("ledger").getAsString(),
              url -> Client.builder(url).resendFor(Duration.ofSeconds(1)).build());
      int port = entry.getAsJsonObject().get("port").getAsInt();
      NettyServerBuilder.forAddress(new InetSocketAddress(InetAddress.getLoopbackAddress(), port))
          .addService(
              ServerInterceptors.intercept(
                  new PaymentsServer(folder), new Handler(), interceptor(client, options)))
          .build()
          .start();
    }
    Thread.currentThread().join();
  }

  @Override
  public void pay(Request request, StreamObserver<Reply> caller) {
    try {
      follow(Script.read(folder, SCRIPT.get()), caller);
    } catch (IOException failure) {
      throw new IllegalStateException(failure);
    }
  }

  @Override
  public void look(Request request, StreamObserver<Reply> caller) {
    pay(request, caller);
  }

  @Override
  public void watch(Request request, StreamObserver<Reply> caller) {
    pay(request, caller);
  }

  private static void follow(Script script, StreamObserver<Reply> caller) throws IOException {
    var attempt = SemelInterceptor.attempt();
    script.recordRun(attempt.map(it -> it.reservation().getAttempt()).orElse(0).toString());
    script.awaitGo(() -> !script.says("waits") || Context.current().isCancelled());
    attempt.ifPresent(script::stateCosts);
    int code = script.does().get("code").getAsInt();
    if (Context.current().isCancelled()) {
      caller.onError(Status.CANCELLED.asException());
    } else if (script.text("fails").equals("throws")) {
      throw new IllegalStateException("the script says to fail");
    } else if (script.text("fails").equals("no effect")) {
      caller.onError(attempt.orElseThrow().noEffect(new IOException("the script says to fail")));
    } else if (code != 0) {
      var status = com.google.rpc.Status.newBuilder().setCode(code).setMessage(script.text("text"));
      if (!script.text("detail").isEmpty()) {
        status.addDetails(Any.pack(Reply.newBuilder().setText(script.text("detail")).build()));
      }
      caller.onError(StatusProto.toStatusException(status.build()));
    } else {
      caller.onNext(Reply.newBuilder().setText(script.text("text")).build());
      caller.onCompleted();
    }
  }

  private static SemelInterceptor interceptor(Client client, JsonObject options) {
    var builder = SemelInterceptor.builder(client);
    options.asMap().forEach((name, value) -> set(builder, name, value));
    return builder.build();
  }

  private static void set(SemelInterceptor.Builder builder, String name, JsonElement value) {
    switch (name) {
      case "scope" -> builder.scope(value.getAsString());
      case "key" -> builder.key(value.getAsString());
      case "namespace" -> builder.namespace(value.getAsString());
      case "attributes" ->
          value
              .getAsJsonObject()
              .asMap()
              .forEach((it, sources) -> builder.attribute(it, sources.getAsString()));
      case "costs" ->
          value
              .getAsJsonObject()
              .asMap()
              .forEach((it, sources) -> builder.cost(it, sources.getAsString()));
      case "free_codes" -> builder.freeCodes(codes(value));
      case "abandon_codes" -> builder.abandonCodes(codes(value));
      case "only" -> builder.only(List.of(new Gson().fromJson(value, String[].class))::contains);
      case "pass_when_down" -> builder.passWhenDown(new Gson().fromJson(value, String[].class));
      default -> throw new IllegalArgumentException("unknown option " + name);
    }
  }

  private static Status.Code[] codes(JsonElement numbers) {
    var codes = numbers.getAsJsonArray().asList().stream();
    return codes
        .map(number -> Status.fromCodeValue(number.getAsInt()).getCode())
        .toArray(Status.Code[]::new);
  }

  /** In Java, a handler reads metadata and sets trailers only through an interceptor of its own. */
  private static final class Handler implements ServerInterceptor {
    @Override
    public <Q, R> ServerCall.Listener<Q> interceptCall(
        ServerCall<Q, R> call, Metadata metadata, ServerCallHandler<Q, R> next) {
      var marking =
          new ForwardingServerCall.SimpleForwardingServerCall<>(call) {
            @Override
            public void close(Status status, Metadata trailers) {
              trailers.put(named("x-handler"), "ran");
              super.close(status, trailers);
            }
          };
      var context = Context.current().withValue(SCRIPT, metadata.get(named("x-script")));
      return Contexts.interceptCall(context, marking, metadata, next);
    }

    private static Metadata.Key<String> named(String name) {
      return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
    }
  }
}
