package semel.servlet;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.common.io.ByteSource;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.Part;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.PushbackInputStream;
import java.net.URLEncoder;
import java.nio.charset.Charset;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.Objects;
import java.util.Optional;
import java.util.StringJoiner;
import java.util.regex.Pattern;

/**
 * Writes a body out again after the container has parsed it. The ledger compares forms and
 * multipart bodies by their content, so the result matches what another edge sends for them.
 */
final class ParsedBodies {
  private static final Pattern BOUNDARY =
      Pattern.compile("(?i)^multipart/.*;\\s*boundary=(?:\"([^\"]+)\"|([^;\\s]+))");

  private ParsedBodies() {}

  static boolean isForm(HttpServletRequest request) {
    return Headers.lower(contentType(request)).startsWith("application/x-www-form-urlencoded");
  }

  static Charset charset(HttpServletRequest request) {
    try {
      return Charset.forName(
          Objects.requireNonNullElse(request.getCharacterEncoding(), "ISO-8859-1"));
    } catch (IllegalArgumentException unknown) {
      // Containers do the same with a charset that they do not know.
      return ISO_8859_1;
    }
  }

  /** Returns the form of a request whose parameters an earlier filter has asked for. */
  static InputStream form(HttpServletRequest request, String query) {
    var charset = charset(request);
    var inQuery = new HashMap<String, Integer>();
    for (var field : Urls.fields(query)) {
      inQuery.merge(new String(field.getKey().getBytes(ISO_8859_1), UTF_8), 1, Integer::sum);
    }
    var form = new StringJoiner("&");
    // A parameter's values from the query come before those from the form.
    request
        .getParameterMap()
        .forEach(
            (name, values) ->
                Arrays.stream(values)
                    .skip(inQuery.getOrDefault(name, 0))
                    .forEach(
                        value ->
                            form.add(
                                URLEncoder.encode(name, charset)
                                    + "="
                                    + URLEncoder.encode(value, charset))));
    return new ByteArrayInputStream(form.toString().getBytes(ISO_8859_1));
  }

  /**
   * Returns the request's body. A multipart body is first parsed by the container, so that its
   * limits apply and the application can still ask for the parts.
   */
  static InputStream open(HttpServletRequest request) throws IOException {
    var type = BOUNDARY.matcher(contentType(request));
    if (!type.find()) {
      return request.getInputStream();
    }
    String delimiter = "--" + Objects.requireNonNullElse(type.group(1), type.group(2));
    try {
      return multipart(request.getParts(), delimiter, charset(request));
    } catch (IllegalStateException | ServletException | IOException failure) {
      // A servlet that is not set up for parts fails too, but leaves the body unread.
      return unread(request, delimiter)
          .orElseThrow(
              () ->
                  failure instanceof IllegalStateException
                      ? Refusal.bodyTooLarge("the server's limit for multipart bodies")
                      : Refusal.badRequest("The multipart body cannot be read."));
    }
  }

  private static Optional<InputStream> unread(HttpServletRequest request, String delimiter) {
    try {
      var raw = new PushbackInputStream(request.getInputStream(), delimiter.length());
      byte[] start = raw.readNBytes(delimiter.length());
      raw.unread(start);
      return delimiter.equals(new String(start, ISO_8859_1)) ? Optional.of(raw) : Optional.empty();
    } catch (IOException closedByTheParser) {
      return Optional.empty();
    }
  }

  private static InputStream multipart(Collection<Part> parts, String delimiter, Charset charset)
      throws IOException {
    var pieces = new ArrayList<ByteSource>();
    for (Part part : parts) {
      var head = new StringBuilder(delimiter + "\r\n");
      for (String name : part.getHeaderNames()) {
        part.getHeaders(name).forEach(value -> head.append(name + ": " + value + "\r\n"));
      }
      pieces.add(ByteSource.wrap((head + "\r\n").getBytes(charset)));
      pieces.add(
          new ByteSource() {
            @Override
            public InputStream openStream() throws IOException {
              return part.getInputStream();
            }
          });
      pieces.add(ByteSource.wrap("\r\n".getBytes(ISO_8859_1)));
    }
    pieces.add(ByteSource.wrap((delimiter + "--\r\n").getBytes(ISO_8859_1)));
    return ByteSource.concat(pieces).openStream();
  }

  private static String contentType(HttpServletRequest request) {
    return Objects.requireNonNullElse(request.getContentType(), "");
  }
}
