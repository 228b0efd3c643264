package semel.servlet;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.google.common.hash.Hashing;
import com.google.protobuf.ByteString;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import java.util.regex.Pattern;

/**
 * Where a request's key, scope, attribute or estimate comes from, as the gateway's flags write it.
 * The first source that is present and not empty wins.
 */
final class Sources {
  /** The longest scope or attribute that the ledger takes. */
  private static final int MAX_VALUE_BYTES = 512;

  /** A Structured Field string has printable ASCII, and escapes only quotes and backslashes. */
  private static final Pattern QUOTED_STRING =
      Pattern.compile("\"((?:[ !#-\\[\\]-~]|\\\\[\"\\\\])*+)\"");

  private static final String KINDS =
      "header:NAME, cookie:NAME, query:NAME, json:POINTER, length:POINTER, address and const:TEXT";

  /** Each gives its value with one character for each byte. */
  private final List<Function<ReadRequest, Optional<String>>> sources;

  private Sources(String written, boolean isKey) {
    sources = Arrays.stream(written.split(",", -1)).map(one -> source(one.strip(), isKey)).toList();
  }

  static Sources of(String written) {
    return new Sources(written, false);
  }

  static Sources ofKey(String written) {
    return new Sources(written, true);
  }

  /** Returns a scope, an attribute or an estimate, which is empty if no source has one. */
  String find(ReadRequest request) {
    return fit(bytes(request));
  }

  /** A key is never hashed, because the ledger judges its length and its characters. */
  String findKey(ReadRequest request) {
    var key = bytes(request);
    if (!key.isValidUtf8()) {
      throw Refusal.keyInvalid("The key is not UTF-8.");
    }
    return key.toStringUtf8();
  }

  /** Returns a value as every edge gives it, which is a digest if it is too long or not UTF-8. */
  static String fit(ByteString value) {
    return value.size() <= MAX_VALUE_BYTES && value.isValidUtf8()
        ? value.toStringUtf8()
        : "sha256:" + Hashing.sha256().hashBytes(value.asReadOnlyByteBuffer());
  }

  static Optional<String> header(Headers headers, String name) {
    return Refusal.unlessTwo(headers.values(name).stream(), "the header " + name);
  }

  private ByteString bytes(ReadRequest request) {
    for (var source : sources) {
      String value = source.apply(request).orElse("");
      if (!value.isEmpty()) {
        return ByteString.copyFrom(value, ISO_8859_1);
      }
    }
    return ByteString.EMPTY;
  }

  private static Function<ReadRequest, Optional<String>> source(String written, boolean isKey) {
    if (isKey && written.matches("const:.*|length:.*|address")) {
      throw new IllegalArgumentException(
          "'" + written + "' cannot be a key's source: different requests would share it");
    }
    if (written.equals("address")) {
      return ReadRequest::clientAddress;
    }
    String[] parts = written.split(":", 2);
    String argument = parts.length > 1 ? parts[1] : "";
    switch (argument.isEmpty() ? "" : parts[0]) {
      case "header" -> {
        String name = Headers.name(argument);
        return request -> isKey ? key(request.headers, name) : header(request.headers, name);
      }
      case "cookie" -> {
        return request -> cookie(request.headers, argument);
      }
      case "query" -> {
        return request -> field(request.query, argument);
      }
      case "json", "length" -> {
        var pointer = new JsonPointer(argument, parts[0].equals("length"));
        return request -> request.json().flatMap(pointer::find);
      }
      case "const" -> {
        return request -> Optional.of(Urls.asBytes(argument));
      }
      default -> throw new IllegalArgumentException("'" + written + "' is none of " + KINDS);
    }
  }

  /** A key is bare, or a quoted string as the IETF's Idempotency-Key draft has it. */
  private static Optional<String> key(Headers headers, String name) {
    var keys = headers.values(name).stream().map(line -> unquoted(line, name)).distinct().toList();
    if (keys.size() > 1) {
      throw Refusal.keyInvalid("The header " + name + " has two different keys.");
    }
    return keys.stream().findFirst();
  }

  private static String unquoted(String key, String name) {
    var quoted = QUOTED_STRING.matcher(key);
    if (quoted.matches()) {
      return quoted.group(1).replaceAll("\\\\(.)", "$1");
    }
    if (key.startsWith("\"")) {
      throw Refusal.keyInvalid("The header " + name + " is not one quoted string of ASCII.");
    }
    return key;
  }

  private static Optional<String> cookie(Headers headers, String name) {
    var values =
        headers.values("cookie").stream()
            .flatMap(line -> Arrays.stream(line.split(";")))
            .map(pair -> pair.split("=", 2))
            .filter(pair -> pair.length == 2 && pair[0].trim().equals(name))
            .map(pair -> pair[1].trim().replaceFirst("^\"(.*)\"$", "$1"));
    return Refusal.unlessTwo(values, "the cookie " + name);
  }

  private static Optional<String> field(String query, String name) {
    String wanted = Urls.asBytes(name);
    var fields = Urls.fields(query).stream().filter(field -> field.getKey().equals(wanted));
    return Refusal.unlessTwo(fields.map(Map.Entry::getValue), "the query field " + name);
  }
}
