package semel.grpc;

import com.google.common.base.Ascii;
import com.google.common.collect.ImmutableSet;
import com.google.protobuf.Descriptors.EnumValueDescriptor;
import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.Message;
import io.grpc.Metadata;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import semel.grpc.SemelInterceptor.Call;

/**
 * Where a call's key, scope, attribute or estimate comes from. The first that is not empty wins.
 */
final class Sources {
  private Sources() {}

  static Function<Call, String> ofKey(String written) {
    if (written.matches("(.*,)?\\s*const:.*")) {
      throw new IllegalArgumentException(
          "const cannot be a key's source: all calls would share it");
    }
    return ofScope(written);
  }

  /** A number or an enum that is 0 is absent, as every caller who forgot it would share it. */
  static Function<Call, String> ofScope(String written) {
    return parse(written, false);
  }

  static Function<Call, String> ofValue(String written) {
    return parse(written, true);
  }

  private static Function<Call, String> parse(String written, boolean hasZero) {
    var sources =
        Arrays.stream(written.split(",", -1)).map(one -> source(one.strip(), hasZero)).toList();
    return call ->
        sources.stream()
            .map(source -> source.apply(call))
            .filter(value -> !value.isEmpty())
            .findFirst()
            .orElse("");
  }

  private static Function<Call, String> source(String written, boolean hasZero) {
    String argument = written.substring(written.indexOf(':') + 1);
    if (written.matches("metadata:[\\w.-]+(?i)(?<!-bin)")) {
      var key = Metadata.Key.of(Ascii.toLowerCase(argument), Metadata.ASCII_STRING_MARSHALLER);
      return call -> metadata(call.metadata(), key);
    }
    if (written.matches("field:\\w+(\\.\\w+)*")) {
      var path = List.of(argument.split("\\."));
      return call -> field(call.request(), path, hasZero);
    }
    if (written.matches("const:.+")) {
      return call -> argument;
    }
    throw new IllegalArgumentException(
        "'" + written + "' is none of metadata:NAME without -bin, field:PATH and const:TEXT");
  }

  private static String metadata(Metadata metadata, Metadata.Key<String> key) {
    var values =
        metadata.containsKey(key) ? ImmutableSet.copyOf(metadata.getAll(key)) : ImmutableSet.of("");
    if (values.size() > 1) {
      throw Refusal.ambiguous("The call has different values for the metadata " + key.name() + ".");
    }
    return values.iterator().next();
  }

  private static String field(Message message, List<String> path, boolean hasZero) {
    var field = message.getDescriptorForType().findFieldByName(path.get(0));
    if (field == null || field.isRepeated() || (field.hasPresence() && !message.hasField(field))) {
      return "";
    }
    Object value = message.getField(field);
    if (path.size() > 1) {
      return value instanceof Message inner
          ? field(inner, path.subList(1, path.size()), hasZero)
          : "";
    }
    boolean isZero =
        (value instanceof Number number && number.longValue() == 0)
            || (value instanceof EnumValueDescriptor named && named.getNumber() == 0);
    return isZero && !hasZero ? "" : text(field, value);
  }

  private static String text(FieldDescriptor field, Object value) {
    return switch (field.getType()) {
      case STRING, INT32, INT64, SINT32, SINT64, SFIXED32, SFIXED64 -> value.toString();
      case UINT32, FIXED32 -> Integer.toUnsignedString((Integer) value);
      case UINT64, FIXED64 -> Long.toUnsignedString((Long) value);
      case ENUM -> {
        int number = ((EnumValueDescriptor) value).getNumber();
        var named = field.getEnumType().findValueByNumber(number);
        yield named == null ? Integer.toString(number) : named.getName();
      }
      default -> "";
    };
  }
}
