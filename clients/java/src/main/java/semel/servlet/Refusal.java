package semel.servlet;

import java.util.Optional;
import java.util.stream.Stream;

/** One of the filter's own answers. The policy's refusals come ready-made from the ledger. */
final class Refusal extends RuntimeException {
  private static final long serialVersionUID = 1;
  private static final String NOT_RUN =
      "This request was not run. Send it again shortly, with the same key.";

  final int status;
  final String code;

  Refusal(int status, String code, String message) {
    super(message, null, false, false);
    this.status = status;
    this.code = code;
  }

  static Refusal badRequest(String message) {
    return new Refusal(400, "bad_request", message);
  }

  static Refusal ambiguous(String message) {
    return new Refusal(400, "ambiguous_request", message);
  }

  static Refusal keyInvalid(String message) {
    return new Refusal(400, "idempotency_key_invalid", message);
  }

  static Refusal noScope() {
    return new Refusal(401, "unauthenticated", "The request has no credential.");
  }

  static Refusal clientTimeout() {
    return new Refusal(408, "request_timeout", "The request's body did not arrive in time.");
  }

  static Refusal bodyTooLarge(String limit) {
    return new Refusal(413, "body_too_large", "The request's body is over " + limit + ".");
  }

  static Refusal ledgerUnavailable() {
    return new Refusal(503, "ledger_unavailable", NOT_RUN);
  }

  static Refusal overloaded() {
    return new Refusal(503, "gateway_overloaded", NOT_RUN);
  }

  /** Returns the one value of something. Where values differ, the application might see another. */
  static Optional<String> unlessTwo(Stream<String> found, String what) {
    var distinct = found.distinct().toList();
    if (distinct.size() > 1) {
      throw ambiguous("The request has different values for " + what + ".");
    }
    return distinct.stream().findFirst();
  }
}
