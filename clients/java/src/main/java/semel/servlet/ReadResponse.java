package semel.servlet;

import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import semel.v1.Header;

/**
 * Watches the head of the application's response. The headers that speak to Semel stop here. All
 * others go to the container, which holds them until the body is sent.
 */
class ReadResponse extends HttpServletResponseWrapper {
  private final Consumer<String> onCosts;
  private final List<String> noEffect = new CopyOnWriteArrayList<>();
  private volatile long declaredLength = -1;
  private volatile String language;

  ReadResponse(HttpServletResponse response, Consumer<String> onCosts) {
    super(response);
    this.onCosts = onCosts;
  }

  /** Returns a response's headers, including the type, which some containers keep apart. */
  static Headers headersOf(HttpServletResponse response) {
    var lines = new ArrayList<Header>();
    for (String name :
        new LinkedHashSet<>(response.getHeaderNames().stream().map(Headers::lower).toList())) {
      response.getHeaders(name).forEach(value -> lines.add(Headers.line(name, value)));
    }
    var headers = new Headers(lines).without(Set.of("content-type", "content-length"));
    String type = response.getContentType();
    return type == null ? headers : headers.with("content-type", type);
  }

  /** Earlier filters run again for a replay, so the headers that they set are not kept. */
  final Headers headersSince(Headers earlier) {
    var lines = new ArrayList<>(headersOf(this).lines());
    earlier.lines().forEach(lines::remove);
    var headers = new Headers(lines);
    if (language != null && !headers.names().contains("content-language")) {
      headers = headers.with("content-language", language);
    }
    return declaredLength < 0
        ? headers
        : headers.with("content-length", Long.toString(declaredLength));
  }

  final boolean saysNoEffect() {
    var items = Headers.listed(noEffect);
    return !items.isEmpty() && items.stream().allMatch("true"::equalsIgnoreCase);
  }

  final long declaredLength() {
    return declaredLength;
  }

  @Override
  public void setStatus(int status) {
    if (!isCommitted()) {
      super.setStatus(status);
    }
  }

  @Override
  public void setHeader(String name, String value) {
    if (Reply.NO_EFFECT.equalsIgnoreCase(name)) {
      noEffect.clear();
    }
    if (!takes(name, value)) {
      super.setHeader(name, value);
    }
  }

  @Override
  public void addHeader(String name, String value) {
    if (!takes(name, value)) {
      super.addHeader(name, value);
    }
  }

  @Override
  public void setIntHeader(String name, int value) {
    setHeader(name, Integer.toString(value));
  }

  @Override
  public void addIntHeader(String name, int value) {
    addHeader(name, Integer.toString(value));
  }

  @Override
  public void setContentLength(int length) {
    setContentLengthLong(length);
  }

  @Override
  public void setContentLengthLong(long length) {
    if (!isCommitted()) {
      declaredLength = length;
      super.setContentLengthLong(length);
    }
  }

  @Override
  public void setLocale(Locale locale) {
    language = locale == null ? null : locale.toLanguageTag();
    super.setLocale(locale);
  }

  @Override
  public void reset() {
    resetBuffer();
    super.reset();
    noEffect.clear();
    declaredLength = -1;
    language = null;
  }

  /** Returns whether the header stops here. A cost counts even after the head has been sent. */
  private boolean takes(String name, String value) {
    if (Reply.COST.equalsIgnoreCase(name) && value != null) {
      onCosts.accept(value);
    } else if (isCommitted()) {
      return true;
    } else if (Reply.NO_EFFECT.equalsIgnoreCase(name) && value != null) {
      noEffect.add(value);
    } else if ("content-length".equalsIgnoreCase(name)) {
      setContentLengthLong(
          value != null && value.matches("[0-9]{1,18}") ? Long.parseLong(value) : -1);
    } else {
      return false;
    }
    return true;
  }
}
