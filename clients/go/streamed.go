package semel

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/propagation"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	semelv1 "semel.invalid/semel/v1"
)

// A larger request would hold up the calls behind it, so it is sent as a unary call.
const maxStreamedBytes = 16 << 10

var answerResult = new(semelv1.StreamResponse_Answer).ProtoReflect().Descriptor().Oneofs().ByName("result")

// newStreamedCall wraps a request with the deadline and the trace of ctx. It returns nil if the
// request must be a unary call.
func newStreamedCall(ctx context.Context, request proto.Message) *semelv1.StreamRequest_Call {
	call := &semelv1.StreamRequest_Call{}
	switch request := request.(type) {
	case *semelv1.ReserveRequest:
		call.Request = &semelv1.StreamRequest_Call_Reserve{Reserve: request}
	case *semelv1.CommitRequest:
		call.Request = &semelv1.StreamRequest_Call_Commit{Commit: request}
	case *semelv1.ExtendRequest:
		call.Request = &semelv1.StreamRequest_Call_Extend{Extend: request}
	case *semelv1.ReleaseRequest:
		call.Request = &semelv1.StreamRequest_Call_Release{Release: request}
	case *semelv1.AdmitRequest:
		call.Request = &semelv1.StreamRequest_Call_Admit{Admit: request}
	case *semelv1.SettleRequest:
		call.Request = &semelv1.StreamRequest_Call_Settle{Settle: request}
	}
	if call.Request == nil || proto.Size(request) > maxStreamedBytes {
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok {
		call.Timeout = durationpb.New(max(time.Until(deadline), 0))
	}
	trace := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, trace)
	call.Traceparent, call.Tracestate = trace["traceparent"], trace["tracestate"]
	return call
}

// readAnswer fills reply in, or returns the error that a unary call would have had.
func readAnswer(answer *semelv1.StreamResponse_Answer, reply proto.Message) error {
	if failure := answer.GetFailure(); failure != nil {
		detailed := &statuspb.Status{}
		// The code and the message stand even if the details cannot be read.
		_ = proto.Unmarshal(answer.FailureDetails, detailed)
		detailed.Code, detailed.Message = cmp.Or(failure.Code, int32(codes.Internal)), failure.Message
		return status.ErrorProto(detailed)
	}
	field := answer.ProtoReflect().WhichOneof(answerResult)
	if field == nil || field.Message() != reply.ProtoReflect().Descriptor() {
		return status.Error(codes.Internal, "the answer has no result for its call")
	}
	proto.Reset(reply)
	proto.Merge(reply, answer.ProtoReflect().Get(field).Message().Interface())
	return nil
}
