package semel.servlet;

import com.google.protobuf.ByteString;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.sql.Connection;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.Semaphore;
import java.util.function.Function;
import java.util.function.Predicate;
import semel.Attempt;
import semel.Client;
import semel.jdbc.Receipts;

/**
 * Makes one Reserve for each HTTP request, runs the application once, and replays its response.
 *
 * <p>Map the filter to {@code /*}, after authentication, with asynchronous support, and for the
 * dispatcher types REQUEST, ASYNC and ERROR.
 */
public final class SemelFilter implements Filter {
  private final Settings settings;

  /** Each filter has an attribute of its own, as an application may have several. */
  private final String continuation = "semel.continuation." + UUID.randomUUID();

  private SemelFilter(Settings settings) {
    this.settings = settings;
  }

  /** Starts to build a filter, which needs a {@code scope}. The filter never closes the client. */
  public static Builder builder(Client client) {
    return new Builder(Objects.requireNonNull(client));
  }

  /** Returns the request's attempt. A request that passed without the ledger has none. */
  public static Optional<Attempt> attempt(ServletRequest request) {
    return Optional.ofNullable((Attempt) request.getAttribute(Exchange.ATTEMPT));
  }

  /** Returns the transaction that writes the request's receipt. An exempt request has none. */
  public static Optional<Connection> transaction(ServletRequest request) {
    return Optional.ofNullable((Connection) request.getAttribute(Exchange.TRANSACTION));
  }

  @Override
  public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain)
      throws IOException, ServletException {
    var type = request.getDispatcherType();
    if (type == DispatcherType.REQUEST) {
      new Exchange(
              settings,
              (HttpServletRequest) request,
              (HttpServletResponse) response,
              next -> request.setAttribute(continuation, next))
          .run(chain);
    } else if ((type == DispatcherType.ASYNC || type == DispatcherType.ERROR)
        && request.getAttribute(continuation) instanceof Continuation next) {
      next.resume(request, (HttpServletResponse) response, chain);
    } else {
      chain.doFilter(request, response);
    }
  }

  /** The options have the names and defaults of the gateway's flags, and take the same text. */
  public static final class Builder {
    private final Client client;
    private final Map<String, Function<ReadRequest, String>> attributes = new HashMap<>();
    private final Map<String, Function<ReadRequest, String>> costs = new HashMap<>();
    private Function<ReadRequest, String> scope;
    private Predicate<HttpServletRequest> only = request -> true;
    private String namespace = "default";
    private Sources key = Sources.ofKey("header:Idempotency-Key");
    private Proxies proxies = new Proxies(List.of());
    private boolean allowsAmbiguousPaths;
    private Set<Integer> freeStatuses = Endings.statuses("307,308,401,403,408,425,429");
    private Set<Integer> abandonStatuses = Endings.statuses("5xx");
    private List<String> passWhenDown = List.of();
    private Cors cors = new Cors(List.of());
    private boolean isProblem;
    private String problemType = "about:blank";
    private String retryHeader;
    private int maxBodyBytes = 10 << 20;
    private OptionalLong maxBufferedBytes = OptionalLong.empty();
    private Duration clientTimeout = Duration.ofSeconds(75);
    private Receipts receipts;

    private Builder(Client client) {
      this.client = client;
    }

    /** Says whose key it is, by sources. A request for which this is empty gets 401. */
    public Builder scope(String sources) {
      scope = Sources.of(sources)::find;
      return this;
    }

    /** Says whose key it is, by a function such as {@code HttpServletRequest::getRemoteUser}. */
    public Builder scope(Function<HttpServletRequest, String> function) {
      scope = fitting(function);
      return this;
    }

    /** Adds a value that limits and ceilings count by or test, by sources. */
    public Builder attribute(String name, String sources) {
      attributes.put(name, Sources.of(sources)::find);
      return this;
    }

    /** Adds an attribute by a function, which returns null where a request has none. */
    public Builder attribute(String name, Function<HttpServletRequest, String> function) {
      attributes.put(name, fitting(function));
      return this;
    }

    /** Adds an estimated cost, by sources. */
    public Builder cost(String name, String sources) {
      costs.put(Costs.name(name), Sources.of(sources)::find);
      return this;
    }

    /** Adds an estimated cost by a function, which returns null where a request has none. */
    public Builder cost(String name, Function<HttpServletRequest, Long> function) {
      costs.put(Costs.name(name), request -> Objects.toString(function.apply(request), ""));
      return this;
    }

    /** Says which requests to protect. The ledger hears nothing of the others. */
    public Builder only(Predicate<HttpServletRequest> isProtected) {
      only = Objects.requireNonNull(isProtected);
      return this;
    }

    /** Names the policy that applies. */
    public Builder namespace(String name) {
      namespace = Objects.requireNonNull(name);
      return this;
    }

    /** Sets the key's sources, such as {@code json:/id}, in place of its header. */
    public Builder key(String sources) {
      key = Sources.ofKey(sources);
      return this;
    }

    /** Names the key's header, in place of Idempotency-Key. */
    public Builder keyHeader(String name) {
      return key("header:" + Headers.name(name));
    }

    /** Lists the networks whose X-Forwarded-For the source {@code address} believes. */
    public Builder trustedProxies(String... networks) {
      proxies = new Proxies(Headers.listed(List.of(networks)));
      return this;
    }

    /** Lets a path have doubled or encoded slashes, backslashes and semicolons. */
    public Builder allowAmbiguousPaths(boolean isAllowed) {
      allowsAmbiguousPaths = isAllowed;
      return this;
    }

    /** Lists the statuses that free the key, such as {@code "307,4xx"}. */
    public Builder freeStatuses(String... statuses) {
      freeStatuses = Endings.statuses(statuses);
      return this;
    }

    /** Lists the statuses that abandon the attempt. */
    public Builder abandonStatuses(String... statuses) {
      abandonStatuses = Endings.statuses(statuses);
      return this;
    }

    /** Lists the methods that pass, without a key and without limits, while the ledger is down. */
    public Builder passWhenDown(String... methods) {
      var listed = Headers.listed(List.of(methods)).stream();
      passWhenDown = listed.map(method -> method.toUpperCase(Locale.ROOT)).toList();
      return this;
    }

    /** Lists the origins, or {@code *}, whose pages may read refusals and replays. */
    public Builder corsOrigins(String... origins) {
      cors = new Cors(Headers.listed(List.of(origins)));
      return this;
    }

    /** Writes the filter's own refusals as an {@code envelope} or as a {@code problem}. */
    public Builder errorFormat(String format) {
      if (!format.matches("envelope|problem")) {
        throw new IllegalArgumentException(
            "errorFormat is envelope or problem, not '" + format + "'");
      }
      isProblem = format.equals("problem");
      return this;
    }

    /** Sets the {@code type} of the filter's own problems. */
    public Builder problemType(String uri) {
      problemType = Objects.requireNonNull(uri);
      return this;
    }

    /** Names a header that says, on the filter's own refusals, whether a retry can help. */
    public Builder retryHeader(String name) {
      retryHeader = Headers.name(name);
      return this;
    }

    /** Sets the largest body that a request with a key may have. */
    public Builder maxBodyBytes(int bytes) {
      if (bytes < 0 || bytes > 1 << 30) {
        throw new IllegalArgumentException("maxBodyBytes must be from 0 to 1 GiB");
      }
      maxBodyBytes = bytes;
      return this;
    }

    /** Sets the most memory for bodies. The default is 256 MiB, or twice the largest body. */
    public Builder maxBufferedBytes(long bytes) {
      maxBufferedBytes = OptionalLong.of(bytes);
      return this;
    }

    /** Sets how long a client may take to send a buffered body, or to read a replay. */
    public Builder clientTimeout(Duration timeout) {
      if (timeout.isNegative() || timeout.isZero()) {
        throw new IllegalArgumentException("clientTimeout must be above 0 seconds");
      }
      clientTimeout = timeout;
      return this;
    }

    /** Runs each attempt in a {@link SemelFilter#transaction} that writes a receipt. */
    public Builder receipts(Receipts inDatabase) {
      receipts = Objects.requireNonNull(inDatabase);
      return this;
    }

    /** Returns the filter. */
    public SemelFilter build() {
      if (scope == null) {
        throw new IllegalStateException("the filter needs a scope, which says whose key it is");
      }
      long least = Math.max(2L * maxBodyBytes, 4 << 20);
      long budget = maxBufferedBytes.orElse(Math.max(256 << 20, least));
      if (budget < least) {
        throw new IllegalArgumentException("maxBufferedBytes must be at least " + least);
      }
      return new SemelFilter(
          new Settings(
              client,
              only,
              namespace,
              key,
              scope,
              Map.copyOf(attributes),
              Map.copyOf(costs),
              proxies,
              allowsAmbiguousPaths,
              new Endings(freeStatuses, abandonStatuses),
              passWhenDown,
              cors,
              new Wording(isProblem, problemType, retryHeader),
              maxBodyBytes,
              clientTimeout,
              receipts,
              // A body is known to be over the limit only once it has one byte more.
              new Budget(budget / 2 + 1),
              new Semaphore((int) Math.min(budget / 2, Integer.MAX_VALUE))));
    }

    private static Function<ReadRequest, String> fitting(
        Function<HttpServletRequest, String> function) {
      return request ->
          Sources.fit(ByteString.copyFromUtf8(Objects.toString(function.apply(request), "")));
    }
  }
}
