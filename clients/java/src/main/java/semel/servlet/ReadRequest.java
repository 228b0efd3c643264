package semel.servlet;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.google.common.collect.ListMultimap;
import com.google.common.collect.MultimapBuilder;
import com.google.common.collect.ObjectArrays;
import com.google.protobuf.ByteString;
import jakarta.servlet.ServletInputStream;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Collections;
import java.util.Enumeration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;

/** A request that the filter reads, and whose body and form the application can still read. */
final class ReadRequest extends HttpServletRequestWrapper {
  final Headers headers;
  final String query;
  final Body body;

  private final Proxies proxies;
  private Boolean isJson;
  private boolean isHandedOver;
  private ServletInputStream stream;
  private BufferedReader reader;
  private ListMultimap<String, String> form;

  ReadRequest(HttpServletRequest request, Settings settings) {
    super(request);
    headers = Headers.of(request);
    query = Urls.asBytes(Objects.requireNonNullElse(request.getQueryString(), ""));
    body = new Body(request, query, settings);
    proxies = settings.proxies();
  }

  /** Until this is called, the options' functions can each read the body from its start. */
  void handOver() {
    isHandedOver = true;
  }

  /** Returns the path that the application routes by, with the query as it came. */
  String target() {
    String path = getRequestURI().substring(getContextPath().length());
    return Urls.respell(path.isEmpty() ? "/" : path)
        + (query.isEmpty() ? "" : "?" + getQueryString());
  }

  Optional<String> clientAddress() {
    return proxies.clientAddress(getRemoteAddr(), headers);
  }

  /** Returns the body if it starts with JSON. A body that cannot be JSON is left to stream. */
  Optional<ByteString> json() {
    if (isJson == null) {
      isJson = body.mayBeJson() && JsonPointer.startsWithJson(body.whole());
    }
    if (isJson && readsOtherwise(body.whole())) {
      throw Refusal.ambiguous("Send a JSON body as application/json, in UTF-8.");
    }
    return isJson ? Optional.of(body.whole()) : Optional.empty();
  }

  @Override
  public ServletInputStream getInputStream() throws IOException {
    if (!isHandedOver) {
      return new BodyStream(body.whole().newInput(), this);
    }
    if (stream == null) {
      stream = body.isTouched() ? new BodyStream(body.again(), this) : super.getInputStream();
    }
    return stream;
  }

  @Override
  public BufferedReader getReader() throws IOException {
    if (reader != null) {
      return reader;
    }
    var opened =
        new BufferedReader(new InputStreamReader(getInputStream(), ParsedBodies.charset(this)));
    reader = isHandedOver ? opened : null;
    return opened;
  }

  @Override
  public String getParameter(String name) {
    String[] values = getParameterValues(name);
    return values == null ? null : values[0];
  }

  @Override
  public String[] getParameterValues(String name) {
    var inForm = form().get(name).toArray(String[]::new);
    String[] inQuery = super.getParameterValues(name);
    if (inForm.length == 0 || inQuery == null) {
      return inForm.length == 0 ? inQuery : inForm;
    }
    return ObjectArrays.concat(inQuery, inForm, String.class);
  }

  @Override
  public Enumeration<String> getParameterNames() {
    return Collections.enumeration(getParameterMap().keySet());
  }

  @Override
  public Map<String, String[]> getParameterMap() {
    var names = form().keySet();
    var parameters = new LinkedHashMap<>(super.getParameterMap());
    names.forEach(name -> parameters.put(name, getParameterValues(name)));
    return Collections.unmodifiableMap(parameters);
  }

  /** Returns the fields that the container cannot parse, because the filter has read the body. */
  private ListMultimap<String, String> form() {
    if (form == null) {
      form = MultimapBuilder.linkedHashKeys().arrayListValues().build();
      boolean isForm = getMethod().equals("POST") && ParsedBodies.isForm(this);
      if (isForm && (!isHandedOver || body.isTouched())) {
        var fields = Urls.fields(body.whole().toString(ISO_8859_1));
        if (!body.isFromParameters()) {
          fields.forEach(field -> form.put(text(field.getKey()), text(field.getValue())));
        }
      }
    }
    return form;
  }

  private String text(String bytes) {
    return new String(bytes.getBytes(ISO_8859_1), ParsedBodies.charset(this));
  }

  /**
   * Returns whether a parser that obeys the Content-Type could find other values in this JSON. As a
   * form, {@code {"amount":1,"note":"&amount=999&"}} has an amount of 999. In UTF-7, {@code
   * +AGE-mount} is {@code amount}, and parsers ignore any punctuation in that charset's name.
   */
  private boolean readsOtherwise(ByteString json) {
    String letters = String.join("", headers.items("content-type")).replaceAll("[^a-z0-9]", "");
    return letters.contains("utf7")
        || (letters.contains("xwwwformurlencoded") && json.toString(ISO_8859_1).contains("&"));
  }
}
