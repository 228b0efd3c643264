package semel.servlet;

import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/** Lets a page read the answers that the application never sees, and the headers added here. */
final class Cors {
  private static final String ALLOW_ORIGIN = "access-control-allow-origin";
  private static final String ALLOW_CREDENTIALS = "access-control-allow-credentials";
  private static final List<String> EXPOSED =
      List.of("retry-after", "ratelimit", "ratelimit-policy", "idempotent-replayed");

  private final List<String> origins;

  Cors(List<String> written) {
    origins = written.stream().map(Headers::lower).toList();
    for (String origin : origins) {
      if (!origin.matches("\\*|[a-z][a-z0-9+.-]*://[a-z0-9_.:\\[\\]-]+")) {
        throw new IllegalArgumentException(
            "'" + origin + "' is neither * nor an origin like https://shop.example");
      }
    }
  }

  /** Nothing checks a preflight, so a request with a body is never taken for one. */
  static boolean isPreflight(String method, Headers request) {
    var names = request.names();
    return method.equals("OPTIONS")
        && names.containsAll(List.of("origin", "access-control-request-method"))
        && !names.contains("transfer-encoding")
        && request.values("content-length").stream().allMatch("0"::equals);
  }

  /** Returns the header to add to any response. The application decides who may read its own. */
  Headers exposing(Headers request, List<String> more) {
    if (allowed(request).isEmpty()) {
      return Headers.NONE;
    }
    var names = new LinkedHashSet<>(EXPOSED);
    names.addAll(more);
    return Headers.NONE.with("access-control-expose-headers", String.join(", ", names));
  }

  /**
   * Returns the headers of a refusal, or of a replay that may have been made for another origin.
   */
  Headers allowing(Headers request, Headers reply, List<String> exposed) {
    if (origins.isEmpty()) {
      return reply;
    }
    var kept = reply.values(ALLOW_ORIGIN);
    boolean stillHolds =
        kept.equals(List.of("*")) || (!kept.isEmpty() && kept.equals(request.values("origin")));
    var headers =
        stillHolds
            ? reply
            : reply.without(Set.of(ALLOW_ORIGIN, ALLOW_CREDENTIALS)).with(grant(request));
    return headers.with(exposing(request, exposed)).varyingBy("Origin");
  }

  private Headers grant(Headers request) {
    return allowed(request)
        .map(
            origin -> {
              var grant = Headers.NONE.with(ALLOW_ORIGIN, origin);
              return origin.equals("*") ? grant : grant.with(ALLOW_CREDENTIALS, "true");
            })
        .orElse(Headers.NONE);
  }

  private Optional<String> allowed(Headers request) {
    return Optional.of(String.join(", ", request.values("origin")))
        .filter(origin -> !origin.isEmpty())
        .map(origin -> origins.contains(origin) ? origin : "*")
        .filter(origins::contains);
  }
}
