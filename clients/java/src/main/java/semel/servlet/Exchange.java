package semel.servlet;

import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.sql.SQLException;
import java.util.List;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import semel.Answer;
import semel.LedgerException;
import semel.jdbc.Receipt;
import semel.jdbc.RefusedException;
import semel.v1.ErrorReason;
import semel.v1.Key;
import semel.v1.Outcome;
import semel.v1.Payload;
import semel.v1.ReserveRequest;

/** One request's way to its Reserve, and from there to an answer or to the application. */
final class Exchange {
  static final String ATTEMPT = "semel.attempt";
  static final String TRANSACTION = "semel.transaction";

  private static final Logger LOG = LoggerFactory.getLogger(Exchange.class);

  /**
   * Stands in for the key of a body that is over the limit. No policy accepts it, so the request
   * passes only on an exempt route. Sending no key would also let it pass where keys are optional.
   */
  private static final String UNACCEPTABLE_KEY = "body\u0001too large";

  private final Settings settings;
  private final ReadRequest request;
  private final HttpServletResponse response;
  private final Consumer<Continuation> onLaterDispatch;
  private Handling handling;

  Exchange(
      Settings settings,
      HttpServletRequest request,
      HttpServletResponse response,
      Consumer<Continuation> onLaterDispatch) {
    this.settings = settings;
    this.request = new ReadRequest(request, settings);
    this.response = response;
    this.onLaterDispatch = onLaterDispatch;
  }

  void run(FilterChain chain) throws IOException, ServletException {
    try {
      if (isProtected()) {
        follow(describe());
      } else {
        passOn(null, Headers.NONE);
      }
    } catch (Refusal refusal) {
      refuse(refusal);
    } finally {
      if (handling == null) {
        request.body.close();
      }
    }
    if (handling != null) {
      onLaterDispatch.accept(handling);
      handling.start(chain);
    }
  }

  private boolean isProtected() {
    if (!settings.only().test(request)) {
      return false;
    }
    boolean isLenient = settings.allowsAmbiguousPaths();
    Ambiguity.checkMethod(request.getMethod(), request.headers, request.query, isLenient);
    Ambiguity.checkPath(request.getRequestURI(), isLenient);
    return !Cors.isPreflight(request.getMethod(), request.headers);
  }

  private ReserveRequest describe() {
    var key =
        Key.newBuilder()
            .setNamespace(settings.namespace())
            .setValue(settings.key().findKey(request))
            .setScope(settings.scope().apply(request))
            .setMethod(request.getMethod())
            .setPath(request.target());
    if (key.getScope().isEmpty()) {
      throw Refusal.noScope();
    }
    var reserve = ReserveRequest.newBuilder();
    for (var attribute : settings.attributes().entrySet()) {
      String value = attribute.getValue().apply(request);
      if (!value.isEmpty()) {
        reserve.putAttributes(attribute.getKey(), value);
      }
    }
    for (var cost : settings.costs().entrySet()) {
      String estimate = cost.getValue().apply(request);
      if (!estimate.isEmpty()) {
        reserve.putCosts(cost.getKey(), Costs.estimate(cost.getKey(), estimate));
      }
    }
    if (!key.getValue().isEmpty()) {
      String type = Sources.header(request.headers, "content-type").orElse("");
      request
          .body
          .withinLimit()
          .ifPresentOrElse(
              body -> reserve.setPayload(Payload.newBuilder().setContentType(type).setBody(body)),
              () -> key.setValue(UNACCEPTABLE_KEY));
    }
    reserve.setKey(key);
    return settings.receipts() == null
        ? reserve.build()
        : settings.receipts().resuming(reserve.build());
  }

  private void follow(ReserveRequest reserve) throws IOException, ServletException {
    var exposing = settings.cors().exposing(request.headers, List.of());
    Reserved reserved;
    try {
      reserved = new Reserved(settings.client(), reserve);
    } catch (LedgerException error) {
      requirePassWhenDown(reserve, error);
      passOn(null, exposing);
      return;
    }
    var instead = reserved.answerInstead();
    if (instead.isPresent()) {
      answer(reserve, instead.get());
      return;
    }

    try {
      begin(reserve, reserved, exposing);
    } catch (Throwable failure) {
      // An attempt that nothing ends would have its hold extended for ever.
      reserved.fail(failure);
      throw failure;
    }
  }

  private void begin(ReserveRequest reserve, Reserved reserved, Headers exposing)
      throws IOException, ServletException {
    var attempt = reserved.attempt();
    if (attempt.isLost()) {
      LOG.warn("A hold ran out before its Reserve was answered");
      reserve.getCostsMap().keySet().forEach(name -> attempt.setCost(name, 0));
      throw attempt.noEffect(Refusal.ledgerUnavailable());
    }
    if (settings.receipts() != null && reserved.holdsKey() && replaysReceipt(reserve, reserved)) {
      return;
    }
    request.setAttribute(ATTEMPT, attempt);
    passOn(reserved, Reply.sendable(attempt.headers()).with(exposing));
  }

  private void requirePassWhenDown(ReserveRequest reserve, LedgerException error) {
    // This is such as a path that is too long, or an attribute that the request lacks.
    if (error.reason() == ErrorReason.ERROR_REASON_BAD_REQUEST) {
      throw Refusal.badRequest(error.description());
    }
    LOG.warn("A Reserve failed: {}", error.getMessage());
    if (!reserve.getKey().getValue().isEmpty()
        || !error.isPassing()
        || !settings.passWhenDown().contains(request.getMethod())) {
      throw Refusal.ledgerUnavailable();
    }
  }

  private void answer(ReserveRequest reserve, Answer answer) throws IOException {
    boolean isByRule = answer.refusal().filter(refusal -> !refusal.getRule().isEmpty()).isPresent();
    if (reserve.getKey().getValue().equals(UNACCEPTABLE_KEY) && !isByRule) {
      throw request.body.tooLarge();
    }
    request.body.close();
    if (answer.outcome() == Outcome.OUTCOME_REPLAYED) {
      answers(response).replay(answer.response());
    } else {
      answers(response).refuse(Reply.fromKept(answer.response()));
    }
  }

  /** Either answers from the key's receipt, or opens the transaction that will write one. */
  private boolean replaysReceipt(ReserveRequest reserve, Reserved reserved)
      throws IOException, ServletException {
    Receipt receipt;
    try {
      receipt = settings.receipts().open(reserve, reserved.attempt());
    } catch (SQLException | RuntimeException failure) {
      reserved.fail(failure);
      if (failure instanceof RefusedException refused) {
        throw refusal(refused);
      }
      throw new ServletException(failure.getMessage(), failure);
    }
    if (receipt.found().isEmpty()) {
      reserved.runIn(receipt);
      request.setAttribute(TRANSACTION, receipt.connection());
      return false;
    }
    var found = receipt.found().get();
    reserved.commit(found);
    if (found.getBodyOmitted()) {
      throw refusal(RefusedException.notReplayable());
    }
    answers(response).replay(found.toBuilder().addAllHeaders(reserved.attempt().headers()).build());
    return true;
  }

  private void passOn(Reserved reserved, Headers added) {
    handling = new Handling(settings, request, response, reserved, added);
  }

  /** A container that could not read the body has sent its own error, and dispatches that next. */
  private void refuse(Refusal refusal) throws IOException {
    if (response.isCommitted()) {
      onLaterDispatch.accept(
          (again, errorResponse, chain) -> answers(errorResponse).refuse(refusal));
    } else {
      answers(response).refuse(refusal);
    }
  }

  private Answers answers(HttpServletResponse to) {
    return new Answers(settings, request.getMethod(), request.headers, to);
  }

  private static Refusal refusal(RefusedException refused) {
    return new Refusal(refused.status(), refused.code(), refused.getMessage());
  }
}
