// Package semelgrpc protects a gRPC server. Its interceptor makes one Reserve for each unary call, runs
// the handler once, and replays the handler's reply or final status to retries.
//
// A handler finds its attempt with [semel.AttemptFrom]. A handler that holds a key is not cancelled with
// its call, so it needs timeouts of its own.
package semelgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"semel.invalid/semel"
	"semel.invalid/semel/internal/edge"
	semelv1 "semel.invalid/semel/v1"
)

// Options say how calls are protected. A source is text such as "metadata:x-account,field:shop.id". Only
// Scope or ScopeFunc is required.
type Options struct {
	// Scope has the sources that say whose key it is. A call without a scope gets UNAUTHENTICATED.
	Scope string
	// ScopeFunc takes the place of Scope. Have it return the id of the account that has signed in.
	ScopeFunc func(ctx context.Context, request proto.Message) string
	// Key has the key's sources. The default is "metadata:idempotency-key,field:request_id".
	Key       string
	Namespace string
	// Attributes has the sources of each value that limits and ceilings count by or test.
	Attributes map[string]string
	// Costs has the sources of each estimated cost.
	Costs map[string]string
	// Reserve may add attributes, costs, claims or labels to a call's Reserve, or change its other
	// settings. The two maps are not nil.
	Reserve func(ctx context.Context, request proto.Message, reserve *semelv1.ReserveRequest)
	// Only says whether to protect a method, such as "/pay.v1.Payments/Pay". By default all are protected.
	Only func(method string) bool
	// FreeCodes and AbandonCodes list the statuses that free the key, and those that abandon the attempt.
	// A nil list means the default, and an empty one means no status.
	FreeCodes, AbandonCodes []codes.Code
	// PassWhenDown lists the methods whose calls pass, without a key and without limits, while the ledger
	// is down.
	PassWhenDown []string
}

type interceptor struct {
	Options
	client            *semel.Client
	key, scope        sources
	attributes, costs map[string]sources
}

// NewInterceptor returns an interceptor for [grpc.ChainUnaryInterceptor]. Put it after the one that
// authenticates, because a replay never reaches whatever comes later.
func NewInterceptor(client *semel.Client, options Options) (grpc.UnaryServerInterceptor, error) {
	i := &interceptor{Options: options, client: client}
	if i.FreeCodes == nil {
		i.FreeCodes = []codes.Code{codes.Unauthenticated, codes.PermissionDenied, codes.ResourceExhausted, codes.Unimplemented}
	}
	if i.AbandonCodes == nil {
		i.AbandonCodes = []codes.Code{
			codes.Canceled, codes.Unknown, codes.DeadlineExceeded, codes.Internal, codes.Unavailable, codes.DataLoss,
		}
	}
	if err := i.parse(); err != nil {
		return nil, fmt.Errorf("semelgrpc: %w", err)
	}
	return i.intercept, nil
}

func (i *interceptor) parse() error {
	if (i.Scope == "") == (i.ScopeFunc == nil) {
		return errors.New("give either Scope or ScopeFunc")
	}
	if slices.Contains(i.FreeCodes, codes.OK) || slices.Contains(i.AbandonCodes, codes.OK) {
		return errors.New("OK must be committed, or a retry would run the work again")
	}

	var mistakes []error
	parse := func(written string, purpose purpose) sources {
		list, err := parseSources(written, purpose)
		mistakes = append(mistakes, err)
		return list
	}
	i.key = parse(cmp.Or(i.Key, "metadata:idempotency-key,field:request_id"), forKey)
	if i.Scope != "" {
		i.scope = parse(i.Scope, forScope)
	}
	i.attributes, i.costs = map[string]sources{}, map[string]sources{}
	for name, written := range i.Attributes {
		i.attributes[name] = parse(written, forValue)
	}
	for name, written := range i.Costs {
		i.costs[name] = parse(written, forValue)
	}
	return errors.Join(mistakes...)
}

func (i *interceptor) intercept(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (reply any, failure error) {
	method := info.FullMethod
	if strings.HasPrefix(method, "/grpc.health.v1.Health/") || i.Only != nil && !i.Only(method) {
		return handler(ctx, request)
	}
	reserve, err := i.describe(ctx, method, request)
	if err != nil {
		return nil, err
	}

	hasRun := false
	answer, err := edge.Once(ctx, i.client, reserve, func(working context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		hasRun = true
		addTrailers(ctx, attempt.Headers())
		reply, failure = handler(working, request)
		if _, hasStatus := status.FromError(failure); !hasStatus && attempt.HadNoEffect(failure) {
			failure = attempt.NoEffect(status.Error(codes.Unavailable, sendAgain))
		}
		if !edge.HoldsKey(attempt) {
			return nil, nil
		}
		return i.ending(attempt, reply, failure)
	})
	switch message, isBadRequest := edge.BadRequest(err); {
	case hasRun:
		// If the Commit has failed, the client has logged that.
		return reply, failure
	case err == nil:
		addTrailers(ctx, answer.Response.GetHeaders())
		return answerWith(answer, method)
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	case isBadRequest:
		return nil, badRequest(message)
	}
	i.client.Logger().WarnContext(ctx, "semel: a Reserve failed", "error", err)
	if reserve.Key.Value == "" && errors.Is(err, semel.ErrUnavailable) && slices.Contains(i.PassWhenDown, method) {
		return handler(ctx, request)
	}
	return nil, errLedgerUnavailable
}
