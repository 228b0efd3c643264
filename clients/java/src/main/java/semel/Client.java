package semel;

import io.grpc.ChannelCredentials;
import io.grpc.MethodDescriptor;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import semel.v1.AdmitRequest;
import semel.v1.AdmitResponse;
import semel.v1.BatchRequest;
import semel.v1.BatchResponse;
import semel.v1.GetRequest;
import semel.v1.GetResponse;
import semel.v1.GetUsageRequest;
import semel.v1.GetUsageResponse;
import semel.v1.LedgerGrpc;
import semel.v1.ReserveRequest;
import semel.v1.SettleRequest;
import semel.v1.SettleResponse;
import semel.v1.UpdateClaimsRequest;
import semel.v1.UpdateClaimsResponse;

/**
 * A connection to a ledger's replicas. Make one for the whole process, and close it before exit.
 *
 * <p>A call that fails is sent again, from replica to replica. If it still fails, it throws {@link
 * LedgerException}. So does a blocking call whose thread is interrupted, which keeps its interrupt
 * status. Neither an interrupt nor a cancelled future stops a Commit.
 */
public final class Client implements AutoCloseable {
  /** No policy keeps a response whose body is larger than this. */
  public static final int MAX_RESPONSE_BYTES = 1 << 20;

  private final Connection connection;

  private Client(Connection connection) {
    this.connection = connection;
  }

  /** Starts to build a client of these replicas. One string may list several, with commas. */
  public static Builder builder(String... urls) {
    var listed = Arrays.stream(urls).flatMap(list -> Arrays.stream(list.split(",")));
    return new Builder(listed.map(String::strip).toList());
  }

  /**
   * Runs the work unless its key was used before, and commits the work's response for replay. The
   * hold is extended while the work runs. The request's {@code attempt_id} is set here.
   *
   * @throws NotReservedException if the work did not run
   * @throws NotCommittedException if the work ran, but its response is not known to be saved
   * @throws E what the work threw, which abandons the attempt unless {@link Attempt#noEffect}
   *     marked it
   */
  public <E extends Exception> Answer once(ReserveRequest request, Work<E> work) throws E {
    Objects.requireNonNull(request, "request");
    var job = connection.underWay.begin();
    return Run.runHere(connection.reserve(request), work, job);
  }

  /**
   * The asynchronous form of {@link #once}. Cancelling the future before the work starts frees the
   * key. Work that has started goes on, and its response is committed.
   */
  public CompletableFuture<Answer> onceAsync(ReserveRequest request, AsyncWork work) {
    Objects.requireNonNull(request, "request");
    var job = connection.underWay.begin();
    return Run.runOn(connection.executor, connection.reserve(request), work, job);
  }

  /**
   * Runs work that has no key, if the limits admit it. The work keeps its place under limits on
   * concurrency while it runs, and is then settled with its true costs. The outcome is EXEMPT if
   * the work ran.
   *
   * @throws NotReservedException if the ledger did not answer, so that the work did not run
   */
  public <E extends Exception> Answer meter(AdmitRequest request, Work<E> work) throws E {
    Objects.requireNonNull(request, "request");
    var job = connection.underWay.begin();
    return Run.runHere(connection.admit(request), work, job);
  }

  /** The asynchronous form of {@link #meter}. It is cancelled as {@link #onceAsync} is. */
  public CompletableFuture<Answer> meterAsync(AdmitRequest request, AsyncWork work) {
    Objects.requireNonNull(request, "request");
    var job = connection.underWay.begin();
    return Run.runOn(connection.executor, connection.admit(request), work, job);
  }

  /** Charges the limits alone. A call whose reply is lost is resent, and may be charged twice. */
  public AdmitResponse admit(AdmitRequest request) {
    return call(LedgerGrpc.getAdmitMethod(), request);
  }

  /** The asynchronous form of {@link #admit}. */
  public CompletableFuture<AdmitResponse> admitAsync(AdmitRequest request) {
    return callAsync(LedgerGrpc.getAdmitMethod(), request);
  }

  /** Ends admitted work with its true costs. It is sent again for as long as a Commit is. */
  public SettleResponse settle(SettleRequest request) {
    return call(LedgerGrpc.getSettleMethod(), request);
  }

  /** The asynchronous form of {@link #settle}. */
  public CompletableFuture<SettleResponse> settleAsync(SettleRequest request) {
    return callAsync(LedgerGrpc.getSettleMethod(), request);
  }

  /** Reads where a caller stands under its limits and quotas, and charges nothing. */
  public GetUsageResponse getUsage(GetUsageRequest request) {
    return call(LedgerGrpc.getGetUsageMethod(), request);
  }

  /** The asynchronous form of {@link #getUsage}. */
  public CompletableFuture<GetUsageResponse> getUsageAsync(GetUsageRequest request) {
    return callAsync(LedgerGrpc.getGetUsageMethod(), request);
  }

  /** Gives back and takes quota claims, all or nothing. */
  public UpdateClaimsResponse updateClaims(UpdateClaimsRequest request) {
    return call(LedgerGrpc.getUpdateClaimsMethod(), request);
  }

  /** The asynchronous form of {@link #updateClaims}. */
  public CompletableFuture<UpdateClaimsResponse> updateClaimsAsync(UpdateClaimsRequest request) {
    return callAsync(LedgerGrpc.getUpdateClaimsMethod(), request);
  }

  /** Reads a record. Where there is none, the exception's reason is NO_RECORD. */
  public GetResponse get(GetRequest request) {
    return call(LedgerGrpc.getGetMethod(), request);
  }

  /** The asynchronous form of {@link #get}. */
  public CompletableFuture<GetResponse> getAsync(GetRequest request) {
    return callAsync(LedgerGrpc.getGetMethod(), request);
  }

  /**
   * Makes many independent calls, and answers them in order. The holds are yours to extend. A
   * Reserve without an {@code attempt_id} is given one, and its key is freed if its answer never
   * reaches you. An item that fails is sent again, as a call of its own would be.
   */
  public BatchResponse batch(BatchRequest request) {
    return Futures.await(connection.batch(request, Futures.DIRECT));
  }

  /** The asynchronous form of {@link #batch}. */
  public CompletableFuture<BatchResponse> batchAsync(BatchRequest request) {
    return connection.batch(request, connection.executor);
  }

  /**
   * Makes any other call, such as {@code AdminGrpc.getListRecordsMethod()} or the Extend of a hold
   * that a batch took. The request is sent again unchanged, so it must be safe to repeat.
   */
  public <Q, R> R call(MethodDescriptor<Q, R> method, Q request) {
    return Futures.await(connection.call(method, request, Futures.DIRECT));
  }

  /** The asynchronous form of {@link #call}. */
  public <Q, R> CompletableFuture<R> callAsync(MethodDescriptor<Q, R> method, Q request) {
    return connection.call(method, request, connection.executor);
  }

  /**
   * Waits for the work and the calls under way, so that no Commit is lost, and disconnects. An
   * interrupt does not end the wait. Never call this from work, which would wait for itself.
   */
  @Override
  public void close() {
    connection.close().join();
  }

  /** The asynchronous form of {@link #close}. */
  public CompletableFuture<Void> closeAsync() {
    var closed = new CompletableFuture<Void>();
    Futures.relay(connection.close(), closed, connection.executor);
    return closed;
  }

  /** A client's settings. */
  public static final class Builder {
    private final List<String> urls;
    private String token;
    private ChannelCredentials tls;
    private boolean usesStream = true;
    private Duration resendFor = Duration.ofSeconds(10);
    private Duration commitFor = Duration.ofMinutes(10);
    private Executor executor = Futures.DEFAULT_EXECUTOR;

    private Builder(List<String> urls) {
      this.urls = urls;
    }

    /** Sets the bearer token that every call carries. It may be the whole text of a file. */
    public Builder token(String text) {
      token = text.replaceFirst("^\\uFEFF", "").strip();
      if (!token.matches("[ -~]+")) {
        throw new IllegalArgumentException("the token is not printable ASCII");
      }
      return this;
    }

    /** Sets a private authority or a client certificate, from {@code TlsChannelCredentials}. */
    public Builder tls(ChannelCredentials credentials) {
      tls = Objects.requireNonNull(credentials);
      return this;
    }

    /**
     * Sets whether a busy client's calls share one stream, which costs less than a unary call for
     * each. The default is true. Turn it off behind a proxy that should balance each call.
     */
    public Builder stream(boolean isOn) {
      usesStream = isOn;
      return this;
    }

    /**
     * Sets how long a call is sent again while the ledger is unavailable. The default is 10 s.
     * However short this is, every replica is tried.
     */
    public Builder resendFor(Duration duration) {
      resendFor = Objects.requireNonNull(duration);
      return this;
    }

    /** Sets how long a Commit, Release or Settle is sent again. The default is 10 minutes. */
    public Builder commitFor(Duration duration) {
      commitFor = Objects.requireNonNull(duration);
      return this;
    }

    /**
     * Sets where asynchronous work starts and where futures complete. The default is a pool of
     * daemon threads that grows as needed.
     */
    public Builder executor(Executor threads) {
      executor = Objects.requireNonNull(threads);
      return this;
    }

    /** Returns a client, which connects on first use. */
    public Client build() {
      var replicas = new Replicas(urls, token, tls, usesStream);
      return new Client(new Connection(replicas, resendFor, commitFor, executor));
    }
  }
}
