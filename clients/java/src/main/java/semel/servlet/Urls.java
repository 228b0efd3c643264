package semel.servlet;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Percent-encoding. Decoded text has one character for each byte, as a header has. */
final class Urls {
  private static final Pattern ESCAPE = Pattern.compile("%(\\p{XDigit}{2})");
  private static final Pattern ESCAPED_IN_A_PATH = Pattern.compile("[^\\w/!$&'()*+,;=:@.~-]");

  private Urls() {}

  static String asBytes(String text) {
    return new String(text.getBytes(UTF_8), ISO_8859_1);
  }

  static String decode(String bytes) {
    return ESCAPE
        .matcher(bytes)
        .replaceAll(
            escape ->
                Matcher.quoteReplacement(
                    Character.toString(HexFormat.fromHexDigits(escape.group(1)))));
  }

  /** Returns a path in the one spelling that every edge gives it. */
  static String respell(String path) {
    var hex = HexFormat.of().withUpperCase();
    return ESCAPED_IN_A_PATH
        .matcher(decode(asBytes(path)))
        .replaceAll(found -> "%" + hex.toHexDigits((byte) found.group().charAt(0)));
  }

  /** Returns the names and values of a query or a form. */
  static List<Map.Entry<String, String>> fields(String bytes) {
    var fields = new ArrayList<Map.Entry<String, String>>();
    for (String field : bytes.replace('+', ' ').split("&", -1)) {
      String[] parts = field.split("=", 2);
      if (!field.isEmpty()) {
        fields.add(Map.entry(decode(parts[0]), parts.length > 1 ? decode(parts[1]) : ""));
      }
    }
    return fields;
  }
}
