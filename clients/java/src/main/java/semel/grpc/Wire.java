package semel.grpc;

import com.google.protobuf.ByteString;
import com.google.protobuf.CodedOutputStream;
import com.google.protobuf.Descriptors.EnumValueDescriptor;
import com.google.protobuf.Descriptors.FieldDescriptor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Writes protobuf's scalars in their one canonical spelling. */
final class Wire {
  private Wire() {}

  /** Returns a value without its tag. Adding 0 makes -0 into 0, and Java gives NaNs equal bits. */
  static ByteString scalar(FieldDescriptor.Type type, Object value) {
    return switch (type) {
      case DOUBLE -> fixed64(Double.doubleToLongBits((Double) value + 0.0));
      case FLOAT -> fixed32(Float.floatToIntBits((Float) value + 0.0f));
      case INT32, INT64, UINT64 -> varint(((Number) value).longValue());
      case UINT32 -> varint(Integer.toUnsignedLong((Integer) value));
      case SINT32, SINT64 -> varint(CodedOutputStream.encodeZigZag64(((Number) value).longValue()));
      case FIXED32, SFIXED32 -> fixed32((Integer) value);
      case FIXED64, SFIXED64 -> fixed64((Long) value);
      case BOOL -> varint((Boolean) value ? 1 : 0);
      case ENUM -> varint(((EnumValueDescriptor) value).getNumber());
      case STRING -> delimited(ByteString.copyFromUtf8((String) value));
      case BYTES -> delimited((ByteString) value);
      case MESSAGE, GROUP -> throw new IllegalArgumentException("a message is no scalar");
    };
  }

  static long tag(int number, int wireType) {
    return ((long) number << 3) | wireType;
  }

  static ByteString delimited(ByteString content) {
    return varint(content.size()).concat(content);
  }

  static ByteString varint(long value) {
    var bytes = ByteBuffer.allocate(10);
    long rest = value;
    for (; (rest & ~0x7fL) != 0; rest >>>= 7) {
      bytes.put((byte) (rest | 0x80));
    }
    return ByteString.copyFrom(bytes.put((byte) rest).flip());
  }

  static ByteString fixed32(int value) {
    return ByteString.copyFrom(
        ByteBuffer.allocate(4).order(ByteOrder.LITTLE_ENDIAN).putInt(0, value));
  }

  static ByteString fixed64(long value) {
    return ByteString.copyFrom(
        ByteBuffer.allocate(8).order(ByteOrder.LITTLE_ENDIAN).putLong(0, value));
  }
}
