package semel.servlet;

import java.util.regex.Pattern;

/**
 * Refuses a request that the application might route otherwise than the policy does. Such a request
 * could pass as exempt, slip a limit, or run again under a second spelling.
 */
final class Ambiguity {
  private static final Pattern METHOD_OVERRIDE =
      Pattern.compile("x[\\W_](http[\\W_]method([\\W_]override)?|method[\\W_]override)");

  /** Servlet containers drop {@code ;parameters} before they resolve dots. */
  private static final Pattern DOT_SEGMENT_OR_NUL =
      Pattern.compile("[/\\\\]\\.\\.?(\\z|[/\\\\;])|\\x00");

  private static final Pattern NORMALISED_BY_SOME = Pattern.compile("(?i)//|;|\\\\|%2f|%5c");

  private Ambiguity() {}

  static void checkPath(String rawPath, boolean allowsAmbiguous) {
    if (!rawPath.startsWith("/")) {
      throw Refusal.ambiguous("The path must start with a slash.");
    }
    if (DOT_SEGMENT_OR_NUL.matcher(Urls.decode(rawPath)).find()) {
      throw Refusal.ambiguous("The path must not have a dot segment or a NUL.");
    }
    if (!allowsAmbiguous && NORMALISED_BY_SOME.matcher(rawPath).find()) {
      throw Refusal.ambiguous(
          "The path must not have a doubled or encoded slash, a backslash or a semicolon.");
    }
  }

  static void checkMethod(String method, Headers headers, String query, boolean allowsAmbiguous) {
    for (var line : headers.lines()) {
      if (METHOD_OVERRIDE.matcher(line.getName()).matches()) {
        checkOverride(method, line.getName(), line.getValue());
      }
    }
    for (var field : Urls.fields(query)) {
      if (!allowsAmbiguous && field.getKey().equals("_method") && !field.getValue().isEmpty()) {
        checkOverride(method, field.getKey(), field.getValue());
      }
    }
  }

  private static void checkOverride(String method, String name, String value) {
    if (!value.equalsIgnoreCase(method)) {
      throw Refusal.ambiguous("Send the real method, in place of " + name + ".");
    }
  }
}
