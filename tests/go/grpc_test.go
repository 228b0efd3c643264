package tests

import (
	"context"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"semel.invalid/semel"
	"semel.invalid/semel/semelgrpc"
	semelv1 "semel.invalid/semel/v1"
	pb "semel.invalid/tests/gen"
)

func TestEarlierInterceptorsSeeAReplayAsTheReplysOwnType(t *testing.T) {
	intercept, err := semelgrpc.NewInterceptor(startLedger(t).connect(t), semelgrpc.Options{
		ScopeFunc: func(context.Context, proto.Message) string { return "shop" },
	})
	check(t, err)
	var recordIDs []string
	for range 2 {
		reply, err := intercept(t.Context(), &pb.Request{RequestId: "payout-1"},
			&grpc.UnaryServerInfo{FullMethod: pb.Payments_Pay_FullMethodName},
			func(ctx context.Context, _ any) (any, error) {
				recordIDs = append(recordIDs, semel.AttemptFrom(ctx).Reservation().RecordId)
				return &pb.Reply{Text: recordIDs[0]}, nil
			})
		check(t, err)
		expect(t, reply.(*pb.Reply).Text, recordIDs[0])
	}
	expect(t, len(recordIDs), 1)
}

func TestRequestsAreComparedWhenTheReserveFunctionGivesTheKey(t *testing.T) {
	intercept, err := semelgrpc.NewInterceptor(startLedger(t).connect(t), semelgrpc.Options{
		Scope: "const:shop",
		Key:   "metadata:not-sent",
		Reserve: func(_ context.Context, _ proto.Message, reserve *semelv1.ReserveRequest) {
			reserve.Key.Value = "order-1"
		},
	})
	check(t, err)
	call := func(id string) codes.Code {
		_, err := intercept(t.Context(), &pb.Request{RequestId: id},
			&grpc.UnaryServerInfo{FullMethod: pb.Payments_Pay_FullMethodName},
			func(context.Context, any) (any, error) { return &pb.Reply{}, nil })
		return status.Code(err)
	}
	expect(t, call("one"), codes.OK)
	expect(t, call("another"), codes.InvalidArgument)
}

func TestAMistakenOptionOfTheInterceptorIsNamed(t *testing.T) {
	const scope = "metadata:x-account"
	for named, options := range map[string]semelgrpc.Options{
		"ScopeFunc": {},
		"x-bin":     {Scope: "metadata:x-bin"},
		"a..b":      {Scope: scope, Attributes: map[string]string{"plan": "field:a..b"}},
		"const":     {Scope: scope, Key: "const:1"},
		"OK":        {Scope: scope, FreeCodes: []codes.Code{codes.OK}},
	} {
		if _, err := semelgrpc.NewInterceptor(nil, options); err == nil || !strings.Contains(err.Error(), named) {
			t.Errorf("the error %q does not name %s", err, named)
		}
	}
}
