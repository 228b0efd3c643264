package semel.servlet;

import jakarta.servlet.http.HttpServletRequest;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import semel.v1.Header;

/** Header lines, with names in lower case and one character for each byte of a value. */
record Headers(List<Header> lines) {
  static final Headers NONE = new Headers(List.of());
  static final Pattern NAME = Pattern.compile("[A-Za-z0-9!#$%&'*+.^_`|~-]+");

  static Headers of(HttpServletRequest request) {
    var lines = new ArrayList<Header>();
    for (String name : Collections.list(request.getHeaderNames())) {
      Collections.list(request.getHeaders(name)).forEach(value -> lines.add(line(name, value)));
    }
    return new Headers(lines);
  }

  static Header line(String name, String value) {
    return Header.newBuilder().setName(lower(name)).setValue(value).build();
  }

  /** Checks a header's name that was given in an option. */
  static String name(String name) {
    if (!NAME.matcher(name).matches()) {
      throw new IllegalArgumentException("'" + name + "' is no header name");
    }
    return lower(name);
  }

  static String lower(String text) {
    return text.toLowerCase(Locale.ROOT);
  }

  /** Splits lists that have commas, and leaves out their empty items. */
  static List<String> listed(List<String> lists) {
    var items = lists.stream().flatMap(list -> Arrays.stream(list.split(",")));
    return items.map(String::trim).filter(item -> !item.isEmpty()).toList();
  }

  List<String> names() {
    return lines.stream().map(Header::getName).toList();
  }

  List<String> values(String name) {
    return lines.stream()
        .filter(line -> line.getName().equals(name))
        .map(Header::getValue)
        .toList();
  }

  /** Returns the items of a comma-separated header, over all its lines and in lower case. */
  List<String> items(String name) {
    return listed(values(name)).stream().map(Headers::lower).toList();
  }

  Headers with(String name, String value) {
    return with(new Headers(List.of(line(name, value))));
  }

  Headers with(Headers more) {
    return new Headers(Stream.concat(lines.stream(), more.lines.stream()).toList());
  }

  Headers without(Collection<String> names) {
    return new Headers(lines.stream().filter(line -> !names.contains(line.getName())).toList());
  }

  Headers varyingBy(String name) {
    return items("vary").contains(lower(name)) ? this : with("vary", name);
  }
}
