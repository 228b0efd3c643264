package semel.servlet;

import com.google.gson.JsonObject;
import com.google.protobuf.ByteString;

/** How the filter's own refusals are written. The retry header may be null. */
record Wording(boolean isProblem, String problemType, String retryHeader) {
  Reply render(Refusal refusal) {
    int status = refusal.status;
    var headers =
        Headers.NONE.with(
            "content-type", isProblem ? "application/problem+json" : "application/json");
    if (status == 401) {
      headers = headers.with("www-authenticate", "Bearer realm=\"api\"");
    }
    if (status == 503) {
      headers = headers.with("retry-after", "1");
    }
    if (retryHeader != null) {
      headers = headers.with(retryHeader, Boolean.toString(status == 408 || status == 503));
    }
    var body = isProblem ? problem(refusal) : envelope(refusal);
    return new Reply(status, headers, ByteString.copyFromUtf8(body.toString()));
  }

  private JsonObject problem(Refusal refusal) {
    var problem = new JsonObject();
    problem.addProperty("type", problemType);
    problem.addProperty("title", title(refusal.status));
    problem.addProperty("status", refusal.status);
    problem.addProperty("detail", refusal.getMessage());
    problem.addProperty("code", refusal.code);
    return problem;
  }

  private static JsonObject envelope(Refusal refusal) {
    var error = new JsonObject();
    error.addProperty("code", refusal.code);
    error.addProperty("message", refusal.getMessage());
    var envelope = new JsonObject();
    envelope.add("error", error);
    return envelope;
  }

  private static String title(int status) {
    return switch (status) {
      case 401 -> "Unauthorized";
      case 408 -> "Request Timeout";
      case 409 -> "Conflict";
      case 410 -> "Gone";
      case 413 -> "Content Too Large";
      case 503 -> "Service Unavailable";
      default -> "Bad Request";
    };
  }
}
