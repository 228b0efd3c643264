package semel.grpc;

import static com.google.protobuf.WireFormat.WIRETYPE_END_GROUP;
import static com.google.protobuf.WireFormat.WIRETYPE_FIXED32;
import static com.google.protobuf.WireFormat.WIRETYPE_FIXED64;
import static com.google.protobuf.WireFormat.WIRETYPE_LENGTH_DELIMITED;
import static com.google.protobuf.WireFormat.WIRETYPE_START_GROUP;
import static com.google.protobuf.WireFormat.WIRETYPE_VARINT;

import com.google.common.hash.Hashing;
import com.google.protobuf.ByteString;
import com.google.protobuf.Descriptors.Descriptor;
import com.google.protobuf.Descriptors.FieldDescriptor;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.Message;
import com.google.protobuf.TypeRegistry;
import com.google.protobuf.UnknownFieldSet;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Hashes a request's canonical form, by the rules in docs/reference/interceptors.md. */
final class Fingerprint {
  private static final int MAX_LEVEL = 100;
  // Reading an Any copies its message, so only a few may be nested.
  private static final int LEVELS_OF_ANY = 10;
  private static final Map<Descriptor, Fingerprint> BY_TYPE = new ConcurrentHashMap<>();

  /** The types that the request's file declares or imports, which an Any may hold. */
  private final TypeRegistry types;

  private record Field(long tag, ByteString value) {
    Field(int number, int wireType, ByteString value) {
      this(Wire.tag(number, wireType), value);
    }
  }

  private Fingerprint(Descriptor request) {
    types = TypeRegistry.newBuilder().add(request).build();
  }

  static ByteString of(Message request) {
    var canonical =
        BY_TYPE
            .computeIfAbsent(request.getDescriptorForType(), Fingerprint::new)
            .message(request, 1);
    return ByteString.copyFrom(
        Hashing.sha256().hashBytes(canonical.asReadOnlyByteBuffer()).asBytes());
  }

  private ByteString message(Message message, int level) {
    checkDepth(level);
    var known = new HashMap<>(message.getAllFields());
    var type = message.getDescriptorForType();
    if (type.getFullName().equals("google.protobuf.Any")) {
      var url = (String) message.getField(type.findFieldByName("type_url"));
      var value = type.findFieldByName("value");
      known.put(value, packed(url, (ByteString) message.getField(value), level + LEVELS_OF_ANY));
    }
    var fields = new ArrayList<Field>();
    known.forEach((field, value) -> addKnown(fields, field, value, level));
    return withUnknown(fields, message.getUnknownFields(), level);
  }

  private void addKnown(List<Field> fields, FieldDescriptor field, Object value, int level) {
    int number = field.getNumber();
    if (field.isMapField()) {
      for (ByteString entry : entries((List<?>) value, level)) {
        fields.add(new Field(number, WIRETYPE_LENGTH_DELIMITED, Wire.delimited(entry)));
      }
    } else if (field.isPackable()) {
      var items = ((List<?>) value).stream().map(item -> Wire.scalar(field.getType(), item));
      var joined = ByteString.copyFrom(items.toList());
      fields.add(new Field(number, WIRETYPE_LENGTH_DELIMITED, Wire.delimited(joined)));
    } else if (field.isRepeated()) {
      ((List<?>) value).forEach(item -> fields.add(single(field, item, level)));
    } else {
      var single = single(field, value, level);
      if (field.hasPresence() || !single.equals(single(field, field.getDefaultValue(), level))) {
        fields.add(single);
      }
    }
  }

  private Field single(FieldDescriptor field, Object value, int level) {
    int number = field.getNumber();
    return switch (field.getType()) {
      case GROUP -> group(number, message((Message) value, level + 1));
      case MESSAGE ->
          new Field(
              number,
              WIRETYPE_LENGTH_DELIMITED,
              Wire.delimited(message((Message) value, level + 1)));
      default ->
          new Field(number, field.getLiteType().getWireType(), Wire.scalar(field.getType(), value));
    };
  }

  /**
   * A message that was parsed by its descriptor alone can have a key twice, and the last counts.
   */
  private List<ByteString> entries(List<?> map, int level) {
    var byKey = new HashMap<Object, Message>();
    for (Object item : map) {
      var entry = (Message) item;
      byKey.put(entry.getField(entry.getDescriptorForType().findFieldByName("key")), entry);
    }
    return byKey.values().stream()
        .map(
            entry ->
                join(
                    entry.getDescriptorForType().getFields().stream()
                        .map(field -> single(field, entry.getField(field), level))
                        .toList()))
        .sorted(ByteString.unsignedLexicographicalComparator())
        .toList();
  }

  private ByteString packed(String url, ByteString value, int level) {
    var type = types.find(url.substring(url.lastIndexOf('/') + 1));
    if (type == null) {
      return value;
    }
    var parsed = DynamicMessage.newBuilder(type);
    var input = value.newCodedInput();
    // The parser counts a map's entry as a level too.
    input.setRecursionLimit(2 * MAX_LEVEL);
    try {
      parsed.mergeFrom(input);
      input.checkLastTagWas(0);
    } catch (IOException malformed) {
      return value;
    }
    return message(parsed.buildPartial(), level);
  }

  private static ByteString withUnknown(List<Field> fields, UnknownFieldSet unknown, int level) {
    checkDepth(level);
    unknown
        .asMap()
        .forEach(
            (number, field) -> {
              field
                  .getVarintList()
                  .forEach(
                      value -> fields.add(new Field(number, WIRETYPE_VARINT, Wire.varint(value))));
              field
                  .getFixed64List()
                  .forEach(
                      value ->
                          fields.add(new Field(number, WIRETYPE_FIXED64, Wire.fixed64(value))));
              field
                  .getFixed32List()
                  .forEach(
                      value ->
                          fields.add(new Field(number, WIRETYPE_FIXED32, Wire.fixed32(value))));
              for (ByteString value : field.getLengthDelimitedList()) {
                fields.add(new Field(number, WIRETYPE_LENGTH_DELIMITED, Wire.delimited(value)));
              }
              for (UnknownFieldSet inner : field.getGroupList()) {
                fields.add(group(number, withUnknown(new ArrayList<>(), inner, level + 1)));
              }
            });
    return join(fields);
  }

  private static Field group(int number, ByteString content) {
    var end = Wire.varint(Wire.tag(number, WIRETYPE_END_GROUP));
    return new Field(number, WIRETYPE_START_GROUP, content.concat(end));
  }

  /** The sort is stable, so fields with one tag keep their order. */
  private static ByteString join(List<Field> fields) {
    var sorted = fields.stream().sorted(Comparator.comparingLong(Field::tag));
    return ByteString.copyFrom(
        sorted.map(field -> Wire.varint(field.tag()).concat(field.value())).toList());
  }

  private static void checkDepth(int level) {
    if (level > MAX_LEVEL) {
      throw Refusal.badRequest("The request has more than " + MAX_LEVEL + " levels of nesting.");
    }
  }
}
