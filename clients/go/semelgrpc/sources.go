package semelgrpc

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	semelv1 "semel.invalid/semel/v1"
)

var metadataName = regexp.MustCompile(`^[0-9a-z_.-]+$`)

func isTextName(name string) bool {
	return metadataName.MatchString(name) && !strings.HasSuffix(name, "-bin")
}

// A purpose is what a list of sources gives.
type purpose int

const (
	forKey purpose = iota
	forScope
	forValue
)

// Of a list of sources, the first that is present and not empty wins.
type sources []func(context.Context, proto.Message) (string, error)

func (list sources) find(ctx context.Context, request proto.Message) (string, error) {
	for _, read := range list {
		if value, err := read(ctx, request); value != "" || err != nil {
			return value, err
		}
	}
	return "", nil
}

func parseSources(written string, purpose purpose) (sources, error) {
	var list sources
	for item := range strings.SplitSeq(written, ",") {
		switch kind, argument, _ := strings.Cut(strings.TrimSpace(item), ":"); {
		case kind == "metadata" && isTextName(strings.ToLower(argument)):
			list = append(list, func(ctx context.Context, _ proto.Message) (string, error) {
				return metadataValue(ctx, strings.ToLower(argument))
			})
		case kind == "field" && protoreflect.FullName(argument).IsValid():
			list = append(list, func(_ context.Context, request proto.Message) (string, error) {
				return fieldText(request.ProtoReflect(), argument, purpose), nil
			})
		case kind == "const" && purpose == forKey:
			return nil, errors.New("const cannot be a key's source, as different calls would share the key")
		case kind == "const" && argument != "":
			list = append(list, func(context.Context, proto.Message) (string, error) { return argument, nil })
		default:
			return nil, fmt.Errorf("the source %q is none of metadata:NAME (without -bin), field:PATH and const:TEXT", item)
		}
	}
	return list, nil
}

func metadataValue(ctx context.Context, name string) (string, error) {
	values := slices.Compact(metadata.ValueFromIncomingContext(ctx, name))
	if len(values) > 1 {
		message := "The call has different values for the metadata " + name + "."
		return "", refuse(codes.InvalidArgument, &semelv1.Refusal{Code: "ambiguous_request", Message: message})
	}
	return strings.Join(values, ""), nil
}

// fieldText returns an empty string for a field that is absent.
func fieldText(message protoreflect.Message, path string, purpose purpose) string {
	name, rest, isNested := strings.Cut(path, ".")
	field := message.Descriptor().Fields().ByName(protoreflect.Name(name))
	if field == nil || field.Cardinality() == protoreflect.Repeated || field.HasPresence() && !message.Has(field) {
		return ""
	}
	if isNested {
		if field.Message() == nil {
			return ""
		}
		return fieldText(message.Get(field).Message(), rest, purpose)
	}

	// Every caller who forgot the field would share a key or a scope of 0.
	isForgotten := func(number string) bool { return number == "0" && purpose != forValue }
	switch value := message.Get(field).Interface().(type) {
	case string:
		return value
	case int32, int64, uint32, uint64:
		if number := fmt.Sprint(value); !isForgotten(number) {
			return number
		}
	case protoreflect.EnumNumber:
		if number := strconv.Itoa(int(value)); !isForgotten(number) {
			if declared := field.Enum().Values().ByNumber(value); declared != nil {
				return string(declared.Name())
			}
			return number
		}
	}
	return ""
}
