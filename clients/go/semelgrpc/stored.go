package semelgrpc

import (
	"slices"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/code"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

const lastCode = codes.Unauthenticated

// ending returns the stored form of the handler's answer, or the error that frees or abandons the key.
func (i *interceptor) ending(attempt *semel.Attempt, reply any, failure error) (*semelv1.Response, error) {
	if failure == nil {
		return store(codes.OK, asMessage(reply)), nil
	}
	final, hasStatus := status.FromError(failure)
	if !hasStatus {
		return nil, failure
	}
	failure = semel.WithReason(failure, "status "+code.Code(final.Code()).String())
	switch {
	case attempt.HadNoEffect(failure) || slices.Contains(i.FreeCodes, final.Code()):
		return nil, attempt.NoEffect(failure)
	case slices.Contains(i.AbandonCodes, final.Code()) || final.Code() == codes.OK || final.Code() > lastCode:
		return nil, failure
	}
	message := final.Proto()
	message.Message = strings.ToValidUTF8(message.Message, "\ufffd")
	return store(final.Code(), message), nil
}

// store omits a body that cannot be encoded. The work is done all the same.
func store(code codes.Code, message proto.Message) *semelv1.Response {
	body, err := proto.Marshal(message)
	if err != nil || message == nil {
		return &semelv1.Response{Status: uint32(code), BodyOmitted: true}
	}
	return &semelv1.Response{Status: uint32(code), Body: body}
}

func replay(stored *semelv1.Response, method string) (any, error) {
	if stored.GetStatus() == uint32(codes.OK) {
		reply := newReply(method)
		if proto.Unmarshal(stored.GetBody(), reply) != nil {
			return nil, errNotKept
		}
		return reply, nil
	}
	final := &statuspb.Status{}
	if stored.Status > uint32(lastCode) || proto.Unmarshal(stored.Body, final) != nil {
		return nil, errNotKept
	}
	final.Code = int32(stored.Status)
	return nil, status.ErrorProto(final)
}

// newReply returns a message of the method's own type, since earlier interceptors may look into it. If
// that type is not registered, an empty message carries the stored fields as unknown ones.
func newReply(method string) proto.Message {
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	if declared, ok := found.(protoreflect.MethodDescriptor); ok {
		if reply, err := protoregistry.GlobalTypes.FindMessageByName(declared.Output().FullName()); err == nil {
			return reply.New().Interface()
		}
	}
	return &emptypb.Empty{}
}
