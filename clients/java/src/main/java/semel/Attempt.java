package semel;

import com.google.protobuf.ByteString;
import java.net.SocketTimeoutException;
import java.net.http.HttpTimeoutException;
import java.sql.SQLTimeoutException;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeoutException;
import semel.v1.Checkpoint;
import semel.v1.Header;
import semel.v1.Record;
import semel.v1.Reservation;
import semel.v1.ReserveResponse;

/** One attempt at the work: what the work knows, and what it can do. Any thread may use it. */
public final class Attempt {
  private final ReserveResponse reply;
  private final Hold hold;
  private final Executor executor;
  private final Map<String, Long> costs = new ConcurrentHashMap<>();
  private volatile boolean givesBackClaims;
  private volatile Throwable harmlessFailure;
  private volatile String releaseReason;

  Attempt(ReserveResponse reply, Hold hold, Executor executor) {
    this.reply = reply;
    this.hold = hold;
    this.executor = executor;
  }

  /**
   * Returns the attempt's number, fence and record id, with the checkpoint and the claims that it
   * inherits. For work without a key, all of these are empty and the number is 0.
   */
  public Reservation reservation() {
    return reply.getReservation();
  }

  /** Returns the record that this attempt resumes, as it was. For a first attempt it is empty. */
  public Record resumed() {
    return reply.getRecord();
  }

  /** Returns the RateLimit headers, for work that sends its own response. */
  public List<Header> headers() {
    return reply.getHeadersList();
  }

  /**
   * Returns whether another attempt may have the key. Start nothing irreversible once this is true.
   * Either the ledger said so, the hold ran out before it could be extended, or the attempt ended.
   */
  public boolean isLost() {
    return hold.isLost();
  }

  /** Returns a future that completes when {@link #isLost} becomes true. */
  public CompletableFuture<Void> whenLost() {
    var lost = new CompletableFuture<Void>();
    Futures.relay(hold.lost, lost, executor);
    return lost;
  }

  /**
   * Saves how far the work has come, for an attempt that resumes it. The step must grow. For work
   * without a key, this does nothing.
   *
   * @throws LedgerException if the checkpoint is not known to be saved
   */
  public void checkpoint(int step, ByteString data) {
    Futures.await(save(step, data));
  }

  /** The asynchronous form of {@link #checkpoint}. */
  public CompletableFuture<Void> checkpointAsync(int step, ByteString data) {
    var saved = new CompletableFuture<Void>();
    Futures.relay(save(step, data), saved, executor);
    return saved;
  }

  /** States a true cost, which replaces the estimate of that name however the work ends. */
  public void setCost(String name, long amount) {
    if (amount < 0) {
      throw new IllegalArgumentException("the cost of " + name + " cannot be negative");
    }
    costs.put(name, amount);
  }

  /** Has the Commit give the key's claims back: the work failed for good and created nothing. */
  public void giveBackClaims() {
    givesBackClaims = true;
  }

  /** Returns whether {@link #giveBackClaims} was called. */
  public boolean givesBackClaims() {
    return givesBackClaims;
  }

  /**
   * Marks a failure as one that surely changed nothing: {@code throw attempt.noEffect(error)}. On a
   * first attempt without a checkpoint, such a failure frees the key. Any other failure abandons
   * the attempt. The mark counts only for this attempt, and not for work around it.
   */
  public <E extends Throwable> E noEffect(E failure) {
    harmlessFailure = Futures.cause(failure);
    return failure;
  }

  /**
   * Returns the failure that {@link #noEffect} marked last, for adapters that must recognise it.
   */
  public Optional<Throwable> markedNoEffect() {
    return Optional.ofNullable(harmlessFailure);
  }

  /**
   * Sets the few words that operators read in the record if this attempt is abandoned. The default
   * is the type of the failure. A failure's message is never stored, since it could hold a secret.
   */
  public void setReleaseReason(String reason) {
    releaseReason = reason;
  }

  Map<String, Long> costs() {
    return Map.copyOf(costs);
  }

  String releaseReason(Throwable thrown) {
    var failure = Futures.cause(thrown);
    if (releaseReason != null) {
      return releaseReason;
    }
    if (failure instanceof InterruptedException || failure instanceof CancellationException) {
      return "cancelled";
    }
    boolean isTimeout =
        failure instanceof TimeoutException
            || failure instanceof SocketTimeoutException
            || failure instanceof HttpTimeoutException
            || failure instanceof SQLTimeoutException;
    return isTimeout ? "timeout" : failure.getClass().getSimpleName();
  }

  private CompletableFuture<Void> save(int step, ByteString data) {
    // A caller who stops waiting cancels only the copy, so the hold still learns of the reply.
    return hold.save(Checkpoint.newBuilder().setStep(step).setData(data).build()).copy();
  }
}
