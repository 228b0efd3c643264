package semelgrpc

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

const maxLevel = 100

// Reading an Any copies its message, so only a few may be nested.
const levelsOfAny = 10

// fingerprint returns the SHA-256 of the request's canonical form, which docs/reference/interceptors.md
// defines. Protobuf's own bytes would not do, since a map is written in a new order each time.
func fingerprint(request proto.Message) ([]byte, error) {
	w := &canonicalWriter{file: request.ProtoReflect().Descriptor().ParentFile()}
	digest := sha256.Sum256(w.message(request.ProtoReflect(), 1))
	if w.isTooDeep {
		return nil, badRequest("The request is nested more than 100 levels deep.")
	}
	return digest[:], nil
}

type canonicalWriter struct {
	// file is the request's .proto file, through which the type in an Any is found.
	file      protoreflect.FileDescriptor
	isTooDeep bool
}

// A field is a tag and its value. The value has neither a length nor a group's end tag.
type field struct {
	number protowire.Number
	kind   protowire.Type
	value  []byte
}

// join writes the fields in the order of their tags.
func join(fields ...field) []byte {
	slices.SortStableFunc(fields, func(a, b field) int { return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.kind, b.kind)) })
	var joined []byte
	for _, f := range fields {
		joined = protowire.AppendTag(joined, f.number, f.kind)
		switch f.kind {
		case protowire.BytesType:
			joined = protowire.AppendBytes(joined, f.value)
		case protowire.StartGroupType:
			joined = protowire.AppendGroup(joined, f.number, f.value)
		default:
			joined = append(joined, f.value...)
		}
	}
	return joined
}

func (w *canonicalWriter) message(message protoreflect.Message, level int) []byte {
	if w.isTooDeep = w.isTooDeep || level > maxLevel; w.isTooDeep {
		return nil
	}
	var fields []field
	for declared, value := range message.Range {
		switch {
		case declared.IsMap():
			fields = append(fields, w.entries(declared, value.Map(), level)...)
		case declared.IsList():
			fields = append(fields, w.items(declared, value.List(), level)...)
		case declared.FullName() == "google.protobuf.Any.value":
			if packed := w.inAny(message, value.Bytes(), level); len(packed) > 0 {
				fields = append(fields, field{declared.Number(), protowire.BytesType, packed})
			}
		case declared.HasPresence() || !isZeroFloat(declared, value):
			fields = append(fields, w.single(declared, value, level))
		}
	}
	return join(append(fields, w.unknown(message.GetUnknown(), level)...)...)
}

// Go counts -0 as set, and the canonical form counts it as the default.
func isZeroFloat(declared protoreflect.FieldDescriptor, value protoreflect.Value) bool {
	return (declared.Kind() == protoreflect.FloatKind || declared.Kind() == protoreflect.DoubleKind) && value.Float() == 0
}

func (w *canonicalWriter) entries(declared protoreflect.FieldDescriptor, entries protoreflect.Map, level int) []field {
	var fields []field
	for key, value := range entries.Range {
		entry := join(w.single(declared.MapKey(), key.Value(), level), w.single(declared.MapValue(), value, level))
		fields = append(fields, field{declared.Number(), protowire.BytesType, entry})
	}
	slices.SortFunc(fields, func(a, b field) int { return bytes.Compare(a.value, b.value) })
	return fields
}

func (w *canonicalWriter) items(declared protoreflect.FieldDescriptor, items protoreflect.List, level int) []field {
	var fields []field
	var packed []byte
	for i := range items.Len() {
		if item := w.single(declared, items.Get(i), level); item.kind == protowire.BytesType || item.kind == protowire.StartGroupType {
			fields = append(fields, item)
		} else {
			packed = append(packed, item.value...)
		}
	}
	if packed != nil {
		return []field{{declared.Number(), protowire.BytesType, packed}}
	}
	return fields
}

func (w *canonicalWriter) single(declared protoreflect.FieldDescriptor, value protoreflect.Value, level int) field {
	number := declared.Number()
	switch declared.Kind() {
	case protoreflect.MessageKind:
		return field{number, protowire.BytesType, w.message(value.Message(), level+1)}
	case protoreflect.GroupKind:
		return field{number, protowire.StartGroupType, w.message(value.Message(), level+1)}
	case protoreflect.StringKind:
		return field{number, protowire.BytesType, []byte(value.String())}
	case protoreflect.BytesKind:
		return field{number, protowire.BytesType, value.Bytes()}
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return field{number, protowire.Fixed32Type, protowire.AppendFixed32(nil, uint32(bits(value)))}
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return field{number, protowire.Fixed64Type, protowire.AppendFixed64(nil, bits(value))}
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		return field{number, protowire.VarintType, protowire.AppendVarint(nil, protowire.EncodeZigZag(value.Int()))}
	}
	return field{number, protowire.VarintType, protowire.AppendVarint(nil, bits(value))}
}

// bits gives every NaN one pattern. Adding 0 turns -0 into 0.
func bits(value protoreflect.Value) uint64 {
	switch number := value.Interface().(type) {
	case bool:
		return protowire.EncodeBool(number)
	case protoreflect.EnumNumber:
		return uint64(number)
	case int32, int64:
		return uint64(value.Int())
	case float32:
		if math.IsNaN(value.Float()) {
			return 0x7fc00000
		}
		return uint64(math.Float32bits(number + 0))
	case float64:
		if math.IsNaN(number) {
			return 0x7ff8000000000000
		}
		return math.Float64bits(number + 0)
	}
	return value.Uint()
}

// unknown reads fields that have been parsed once already, and so are well formed.
func (w *canonicalWriter) unknown(raw []byte, level int) []field {
	if w.isTooDeep = w.isTooDeep || level > maxLevel; w.isTooDeep {
		return nil
	}
	var fields []field
	for len(raw) > 0 {
		number, kind, tagLength := protowire.ConsumeTag(raw)
		value := raw[tagLength:]
		length := protowire.ConsumeFieldValue(number, kind, value)
		value, raw = value[:length], value[length:]
		switch kind {
		case protowire.VarintType:
			varint, _ := protowire.ConsumeVarint(value)
			value = protowire.AppendVarint(nil, varint)
		case protowire.BytesType:
			value, _ = protowire.ConsumeBytes(value)
		case protowire.StartGroupType:
			value, _ = protowire.ConsumeGroup(number, value)
			value = join(w.unknown(value, level+1)...)
		}
		fields = append(fields, field{number, kind, value})
	}
	return fields
}

// inAny returns the canonical form of the message in an Any, or its bytes if they cannot be read.
func (w *canonicalWriter) inAny(outer protoreflect.Message, packed []byte, level int) []byte {
	url := outer.Get(outer.Descriptor().Fields().ByName("type_url")).String()
	declared := importedTypes(w.file)[protoreflect.FullName(url[strings.LastIndexByte(url, '/')+1:])]
	if declared == nil {
		return packed
	}
	inner := dynamicpb.NewMessage(declared)
	if (proto.UnmarshalOptions{AllowPartial: true}).Unmarshal(packed, inner) != nil {
		return packed
	}
	return w.message(inner, level+levelsOfAny)
}
