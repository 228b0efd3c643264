package semelgrpc

import (
	"context"
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"semel.invalid/semel/internal/edge"
	semelv1 "semel.invalid/semel/v1"
)

// describe returns what the ledger is told of a call.
func (i *interceptor) describe(ctx context.Context, method string, request any) (_ *semelv1.ReserveRequest, err error) {
	message := asMessage(request)
	if message == nil {
		return nil, status.Errorf(codes.Internal, "semelgrpc: the request of %s is no protobuf message", method)
	}
	key := &semelv1.Key{Namespace: i.Namespace, Method: http.MethodPost, Path: method}
	reserve := &semelv1.ReserveRequest{Key: key, Attributes: map[string]string{}, Costs: map[string]uint64{}}
	if i.ScopeFunc != nil {
		key.Scope = i.ScopeFunc(ctx, message)
	} else if key.Scope, err = i.scope.find(ctx, message); err != nil {
		return nil, err
	}
	if key.Scope == "" {
		return nil, errNoScope
	}
	if key.Value, err = i.key.find(ctx, message); err != nil {
		return nil, err
	}
	if err := i.addValues(ctx, message, reserve); err != nil {
		return nil, err
	}
	// The function comes before the fingerprint, because it may give the call its key.
	if i.Reserve != nil {
		i.Reserve(ctx, message, reserve)
	}
	if reserve.Key.Value != "" && reserve.Payload == nil {
		digest, err := fingerprint(message)
		if err != nil {
			return nil, err
		}
		reserve.Payload = &semelv1.Payload{ContentType: "application/grpc+proto", Content: &semelv1.Payload_Digest{Digest: digest}}
	}
	edge.FitValues(reserve)
	return reserve, nil
}

func (i *interceptor) addValues(ctx context.Context, request proto.Message, reserve *semelv1.ReserveRequest) error {
	for name, list := range i.attributes {
		if value, err := list.find(ctx, request); err != nil {
			return err
		} else if value != "" {
			reserve.Attributes[name] = value
		}
	}
	for name, list := range i.costs {
		if value, err := list.find(ctx, request); err != nil {
			return err
		} else if value != "" {
			if reserve.Costs[name], err = strconv.ParseUint(value, 10, 64); err != nil {
				return badRequest("The estimate of " + name + " must be a whole number that is not negative.")
			}
		}
	}
	return nil
}

// asMessage accepts the same types as gRPC's own codec, and returns nil for any other.
func asMessage(value any) proto.Message {
	switch message := value.(type) {
	case protoadapt.MessageV2:
		return message
	case protoadapt.MessageV1:
		return protoadapt.MessageV2Of(message)
	}
	return nil
}
