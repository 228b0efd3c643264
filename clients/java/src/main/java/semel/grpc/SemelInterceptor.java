package semel.grpc;

import com.google.protobuf.Message;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.Status.Code;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import semel.Attempt;
import semel.Client;

/**
 * Makes one Reserve for each unary call, runs the handler once, and replays its reply or its final
 * status. docs/reference/interceptors.md has the rules.
 *
 * <p>The server's thread waits for the Reserve, so the server must not have a direct executor.
 */
public final class SemelInterceptor implements ServerInterceptor {
  private final Settings settings;
  private final Predicate<String> only;

  /**
   * What the options' functions are given. They run in the call's gRPC context.
   *
   * @param method the full name, such as {@code /pay.v1.Payments/Pay}
   * @param metadata the call's metadata
   * @param request the call's message
   */
  public record Call(String method, Metadata metadata, Message request) {}

  private SemelInterceptor(Settings settings, Predicate<String> only) {
    this.settings = settings;
    this.only = only;
  }

  /** Starts to build an interceptor, which needs a {@code scope} and never closes the client. */
  public static Builder builder(Client client) {
    return new Builder(Objects.requireNonNull(client));
  }

  /** Returns the current call's attempt. A call that passed without the ledger has none. */
  public static Optional<Attempt> attempt() {
    return Optional.ofNullable(Exchange.ATTEMPT.get());
  }

  @Override
  public <Q, R> ServerCall.Listener<Q> interceptCall(
      ServerCall<Q, R> call, Metadata metadata, ServerCallHandler<Q, R> next) {
    var method = call.getMethodDescriptor();
    if (method.getType() != MethodDescriptor.MethodType.UNARY
        || "grpc.health.v1.Health".equals(method.getServiceName())
        || !only.test("/" + method.getFullMethodName())) {
      return next.startCall(call, metadata);
    }
    // Asking for a second request is how a caller that sends too many is noticed.
    call.request(2);
    return new Exchange<>(settings, call, metadata, next);
  }

  /** An interceptor's options. */
  public static final class Builder {
    private final Client client;
    private final Map<String, Function<Call, String>> attributes = new HashMap<>();
    private final Map<String, Function<Call, String>> costs = new HashMap<>();
    private Function<Call, String> scope;
    private Function<Call, String> key = Sources.ofKey("metadata:idempotency-key,field:request_id");
    private String namespace = "default";
    private Predicate<String> only = method -> true;
    private Set<Code> freeCodes =
        Set.of(
            Code.UNAUTHENTICATED,
            Code.PERMISSION_DENIED,
            Code.RESOURCE_EXHAUSTED,
            Code.UNIMPLEMENTED);
    private Set<Code> abandonCodes =
        Set.of(
            Code.CANCELLED,
            Code.UNKNOWN,
            Code.DEADLINE_EXCEEDED,
            Code.INTERNAL,
            Code.UNAVAILABLE,
            Code.DATA_LOSS);
    private Set<String> passWhenDown = Set.of();

    private Builder(Client client) {
      this.client = client;
    }

    /** Says whose key it is, by sources. A call for which this is empty is UNAUTHENTICATED. */
    public Builder scope(String sources) {
      return scope(Sources.ofScope(sources));
    }

    /** Says whose key it is, by a function, which returns null where a call has no scope. */
    public Builder scope(Function<Call, String> function) {
      scope = Objects.requireNonNull(function);
      return this;
    }

    /** Sets the key's sources. The default is {@code metadata:idempotency-key,field:request_id}. */
    public Builder key(String sources) {
      key = Sources.ofKey(sources);
      return this;
    }

    /** Names the policy that applies. */
    public Builder namespace(String name) {
      namespace = Objects.requireNonNull(name);
      return this;
    }

    /** Adds a value that limits and ceilings count by or test, by sources. */
    public Builder attribute(String name, String sources) {
      return attribute(name, Sources.ofValue(sources));
    }

    /** Adds an attribute by a function, which returns null where a call has none. */
    public Builder attribute(String name, Function<Call, String> function) {
      attributes.put(name, function);
      return this;
    }

    /** Adds an estimated cost, by sources. */
    public Builder cost(String name, String sources) {
      costs.put(name, Sources.ofValue(sources));
      return this;
    }

    /** Adds an estimated cost by a function, which returns null where a call has none. */
    public Builder cost(String name, Function<Call, Long> function) {
      costs.put(name, call -> Objects.toString(function.apply(call), ""));
      return this;
    }

    /** Says which methods to protect, by their full names. The ledger hears nothing of others. */
    public Builder only(Predicate<String> isProtected) {
      only = Objects.requireNonNull(isProtected);
      return this;
    }

    /** Lists the statuses that free the key. */
    public Builder freeCodes(Code... codes) {
      freeCodes = failures(codes);
      return this;
    }

    /** Lists the statuses that abandon the attempt. */
    public Builder abandonCodes(Code... codes) {
      abandonCodes = failures(codes);
      return this;
    }

    /** Lists the methods that pass, without a key and without limits, while the ledger is down. */
    public Builder passWhenDown(String... methods) {
      for (String method : methods) {
        if (!method.matches("/[^/]+/[^/]+")) {
          throw new IllegalArgumentException("'" + method + "' is not like /pay.v1.Payments/Pay");
        }
      }
      passWhenDown = Set.copyOf(List.of(methods));
      return this;
    }

    /** Returns the interceptor. */
    public SemelInterceptor build() {
      if (scope == null) {
        throw new IllegalStateException(
            "the interceptor needs a scope, which says whose key it is");
      }
      return new SemelInterceptor(
          new Settings(
              client,
              namespace,
              key,
              scope,
              Map.copyOf(attributes),
              Map.copyOf(costs),
              freeCodes,
              abandonCodes,
              passWhenDown),
          only);
    }

    private static Set<Code> failures(Code... codes) {
      if (List.of(codes).contains(Code.OK)) {
        throw new IllegalArgumentException(
            "OK must be committed, or a retry would run the work again");
      }
      return Set.copyOf(List.of(codes));
    }
  }
}
