package semel.servlet;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Strictness;
import com.google.gson.stream.JsonReader;
import com.google.gson.stream.JsonToken;
import com.google.protobuf.ByteString;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.CodingErrorAction;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Optional;

/** Finds one value in a JSON body as it was written, so that no amount passes through a double. */
final class JsonPointer {
  private final List<String> steps;
  private final boolean isLength;

  /** The pointer is of RFC 6901. It leads to a string, number or boolean, or to a list to count. */
  JsonPointer(String pointer, boolean isLength) {
    if (!pointer.startsWith("/")) {
      throw new IllegalArgumentException("a JSON pointer starts with a slash: /" + pointer);
    }
    var written = Arrays.stream(pointer.split("/", -1)).skip(1);
    steps = written.map(step -> step.replace("~1", "/").replace("~0", "~")).toList();
    this.isLength = isLength;
  }

  static boolean startsWithJson(ByteString body) {
    try (var json = reader(body)) {
      json.skipValue();
      return true;
    } catch (IOException malformed) {
      return false;
    }
  }

  /** Returns the value's text, with one character for each byte. The body must start with JSON. */
  Optional<String> find(ByteString body) {
    try (var json = reader(body)) {
      var found = find(json, 0);
      // Such a body is not valid JSON, but Jackson would find the value in it all the same.
      if (found.isPresent() && hasMore(json)) {
        throw Refusal.ambiguous("Send nothing after the body's JSON value.");
      }
      return found.filter(UTF_8.newEncoder()::canEncode).map(Urls::asBytes);
    } catch (IOException malformed) {
      return Optional.empty();
    }
  }

  private static boolean hasMore(JsonReader json) {
    try {
      return json.peek() != JsonToken.END_DOCUMENT;
    } catch (IOException malformed) {
      return true;
    }
  }

  /** Reads one whole value, and looks for the pointer's steps from {@code depth} on inside it. */
  private Optional<String> find(JsonReader json, int depth) throws IOException {
    var token = json.peek();
    boolean hasArrived = depth == steps.size();
    if (!hasArrived && token == JsonToken.BEGIN_OBJECT) {
      return findInObject(json, depth);
    }
    if (token == JsonToken.BEGIN_ARRAY && (!hasArrived || isLength)) {
      return findInArray(json, depth);
    }
    if (hasArrived && !isLength && (token == JsonToken.STRING || token == JsonToken.NUMBER)) {
      return Optional.of(json.nextString());
    }
    if (hasArrived && !isLength && token == JsonToken.BOOLEAN) {
      return Optional.of(Boolean.toString(json.nextBoolean()));
    }
    json.skipValue();
    return hasArrived ? Optional.of("") : Optional.empty();
  }

  /** Parsers disagree on which of two members counts, and some also ignore letter case. */
  private Optional<String> findInObject(JsonReader json, int depth) throws IOException {
    String wanted = steps.get(depth);
    Optional<String> found = Optional.empty();
    boolean wasSeen = false;
    json.beginObject();
    while (json.hasNext()) {
      String name = json.nextName();
      if (!folded(name).equals(folded(wanted))) {
        json.skipValue();
      } else if (wasSeen || !name.equals(wanted)) {
        throw Refusal.ambiguous("Send the JSON member " + wanted + " once, in that letter case.");
      } else {
        wasSeen = true;
        found = find(json, depth + 1);
      }
    }
    json.endObject();
    return found;
  }

  private Optional<String> findInArray(JsonReader json, int depth) throws IOException {
    boolean hasArrived = depth == steps.size();
    boolean isIndex = !hasArrived && steps.get(depth).matches("[0-9]{1,9}");
    int wanted = isIndex ? Integer.parseInt(steps.get(depth)) : -1;
    Optional<String> found = Optional.empty();
    int count = 0;
    json.beginArray();
    for (; json.hasNext(); count++) {
      if (count == wanted) {
        found = find(json, depth + 1);
      } else {
        json.skipValue();
      }
    }
    json.endArray();
    return hasArrived ? Optional.of(Integer.toString(count)) : found;
  }

  private static String folded(String name) {
    return Headers.lower(name).toUpperCase(Locale.ROOT);
  }

  /** A byte that is not UTF-8 becomes half a surrogate pair, which no value may have. */
  private static JsonReader reader(ByteString body) {
    var decoder =
        UTF_8.newDecoder().onMalformedInput(CodingErrorAction.REPLACE).replaceWith("\udc80");
    var json = new JsonReader(new InputStreamReader(body.newInput(), decoder));
    json.setStrictness(Strictness.STRICT);
    // Jackson reads deeper than Gson does by default, so nesting could otherwise hide a value.
    json.setNestingLimit(10_000);
    return json;
  }
}
