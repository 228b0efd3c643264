package semel.servlet;

import jakarta.servlet.DispatcherType;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.sql.SQLException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import semel.servlet.Endings.Ending;
import semel.v1.Response;

/**
 * Runs the application for one request, over all the dispatches that the container makes for it,
 * and ends the attempt as the response says. The ledger is told before the response is sent, so
 * that a retry finds the key settled.
 *
 * <p>The application and the container can call from different threads, so every change is made
 * under the lock of the first response.
 */
final class Handling implements Continuation, AsyncRequest.Watcher {
  private static final Logger LOG = LoggerFactory.getLogger(Handling.class);

  /** How long a Commit waits for an error page to begin. A container may have none to give. */
  private static final long ERROR_PAGE_PATIENCE_SECONDS = 1;

  /** Where Spring leaves an exception for which it has rendered no view. */
  private static final String HANDLED_BY_SPRING =
      "org.springframework.web.servlet.DispatcherServlet.EXCEPTION";

  private enum Stage {
    RUNNING,
    AWAITING_ERROR_PAGE,
    OVER
  }

  private final Settings settings;
  private final ReadRequest read;
  private final AsyncRequest request;
  private final HeldResponse first;
  private final Headers earlier;

  /** This is null for a request that the ledger has not heard of. */
  private final Reserved reserved;

  private volatile HeldResponse response;
  private volatile Throwable interruption;
  private Stage stage = Stage.RUNNING;

  /** What to commit once a response that was released early, or never held back, is over. */
  private Response decided;

  Handling(
      Settings settings,
      ReadRequest read,
      HttpServletResponse outer,
      Reserved reserved,
      Headers added) {
    this.settings = settings;
    this.read = read;
    this.reserved = reserved;
    request = new AsyncRequest(read, this);
    earlier = ReadResponse.headersOf(outer).with(added);
    first = holding(outer, added);
    response = first;
    if (reserved == null || !reserved.holdsKey()) {
      decided = Response.getDefaultInstance();
      first.discard();
    }
  }

  void start(FilterChain chain) throws IOException, ServletException {
    read.handOver();
    dispatch(request, first, chain);
  }

  @Override
  public void resume(ServletRequest again, HttpServletResponse outer, FilterChain chain)
      throws IOException, ServletException {
    if (again.getDispatcherType() == DispatcherType.ASYNC) {
      dispatch(again, outer, chain);
    } else if (beginErrorPage(outer)) {
      dispatch(again, response, chain);
    } else {
      fail(
          interruption == null
              ? new ServletException("the container sent an error")
              : interruption);
      chain.doFilter(again, outer);
    }
  }

  @Override
  public ServletResponse response() {
    return response;
  }

  @Override
  public void completing() {
    try {
      finish();
    } catch (IOException failure) {
      LOG.warn("A response was not sent: {}", failure.getMessage());
    }
  }

  @Override
  public void interrupted(Throwable cause) {
    interruption = cause;
  }

  @Override
  public void completed() {
    if (interruption != null) {
      fail(interruption);
    }
    completing();
  }

  private void dispatch(ServletRequest current, ServletResponse outer, FilterChain chain)
      throws IOException, ServletException {
    int starts = request.starts();
    try {
      chain.doFilter(current, outer);
    } catch (Throwable failure) {
      fail(failure);
      throw failure;
    }
    if (request.starts() == starts) {
      finish();
    }
  }

  private void finish() throws IOException {
    synchronized (first) {
      if (stage != Stage.RUNNING) {
        return;
      }
      if (response.isError() && response.isHeld() && ending() == Ending.COMMIT) {
        awaitErrorPage();
        return;
      }
      try {
        if (response.isHeld()) {
          decide(true);
        }
      } catch (RuntimeException | Error failure) {
        throw withhold(failure);
      } finally {
        end();
      }
      response.release();
      response.addHeaders();
    }
  }

  private void fail(Throwable thrown) {
    synchronized (first) {
      if (stage != Stage.RUNNING) {
        return;
      }
      boolean isInTransaction = settings.receipts() != null && response.isHeld();
      if (response.hasEnded() && !response.isError() && !isInTransaction) {
        // What fails after a whole response changes nothing, unless a transaction may be half done.
        completing();
        return;
      }
      if (response.isHeld()) {
        reserved.fail(rootCause(thrown));
        response.discard();
      }
      end();
    }
  }

  /** The rest of the response streams. Its true cost may come last, and the Commit then waits. */
  private void overflow() throws IOException {
    decide(false);
    if (decided != null && !settings.hasCosts()) {
      reserved.commit(decided);
      decided = null;
    }
    response.release();
  }

  /** Either fails the attempt, or sets what is to be committed. */
  private void decide(boolean isWhole) throws IOException {
    var attempt = reserved.attempt();
    var ending = ending();
    if (ending != Ending.COMMIT) {
      if (interruption == null) {
        attempt.setReleaseReason("status " + response.getStatus());
      }
      var failure = interruption == null ? new ServletException() : rootCause(interruption);
      reserved.fail(ending == Ending.FREE ? attempt.noEffect(failure) : failure);
    } else if (isWhole && response.isLeftBlank() && swallowed() != null) {
      // Nobody has answered the failure, so the status must not be replayed as a success.
      throw withhold(rootCause(swallowed()));
    } else if (isWhole && response.isCutShort() && !read.getMethod().equals("HEAD")) {
      attempt.setReleaseReason("response cut short");
      throw withhold(new IOException("the response is shorter than its Content-Length"));
    } else {
      keep(response.reply(earlier).toKeep(isWhole));
    }
  }

  /**
   * Returns a failure that did not reach the filter as an exception, or null. Spring takes any
   * broken connection, even one to a bank, for its own client's, and then answers nothing.
   */
  private Throwable swallowed() {
    return interruption == null && read.getAttribute(HANDLED_BY_SPRING) instanceof Throwable handled
        ? handled
        : interruption;
  }

  private void keep(Response kept) throws IOException {
    try {
      reserved.keep(kept);
      decided = kept;
    } catch (SQLException | RuntimeException failure) {
      throw withhold(failure);
    }
  }

  /** Abandons the attempt, and keeps the application's success from the end user. */
  private IOException withhold(Throwable failure) {
    reserved.fail(failure);
    if (response.isHeld()) {
      response.discard();
      response.reset();
      response.setStatus(HttpServletResponse.SC_INTERNAL_SERVER_ERROR);
    }
    return new IOException(failure.getMessage(), failure);
  }

  private void end() {
    stage = Stage.OVER;
    read.body.close();
    if (reserved != null && decided != null) {
      reserved.commit(decided);
    }
  }

  /** The error page is made in a later dispatch, and is kept as the response's body. */
  private void awaitErrorPage() throws IOException {
    var withoutPage = response.reply(earlier).toKeep(true);
    stage = Stage.AWAITING_ERROR_PAGE;
    CompletableFuture.delayedExecutor(ERROR_PAGE_PATIENCE_SECONDS, TimeUnit.SECONDS)
        .execute(() -> commitUnlessPageBegan(withoutPage));
    response.release();
  }

  private boolean beginErrorPage(HttpServletResponse outer) {
    synchronized (first) {
      if (stage != Stage.AWAITING_ERROR_PAGE) {
        return false;
      }
      stage = Stage.RUNNING;
      response = holding(outer, Headers.NONE);
      return true;
    }
  }

  private void commitUnlessPageBegan(Response withoutPage) {
    synchronized (first) {
      if (stage == Stage.AWAITING_ERROR_PAGE) {
        try {
          keep(withoutPage);
        } catch (IOException failure) {
          LOG.warn("The transaction of an error response failed", failure);
        }
        end();
      }
    }
  }

  private Ending ending() {
    return settings.endings().of(response.getStatus(), response.saysNoEffect());
  }

  private HeldResponse holding(HttpServletResponse outer, Headers added) {
    Consumer<String> onCosts = reserved == null ? line -> {} : new Costs(reserved.attempt())::state;
    return new HeldResponse(
        request, outer, added, settings.responseBudget(), onCosts, this::overflow);
  }

  /** Frameworks wrap what a handler throws. */
  private static Throwable rootCause(Throwable failure) {
    return failure instanceof ServletException && failure.getCause() != null
        ? rootCause(failure.getCause())
        : failure;
  }
}
