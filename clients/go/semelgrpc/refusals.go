package semelgrpc

import (
	"context"
	"regexp"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

const sendAgain = "This call had no effect. Send it again shortly, with the same key."

var (
	errNoScope = refuse(codes.Unauthenticated, &semelv1.Refusal{Code: "unauthenticated", Message: "The call has no credential."})
	errNotKept = refuse(codes.AlreadyExists, &semelv1.Refusal{
		Code: "idempotency_response_not_kept", Message: "The call with this idempotency key is done, but its response was not kept.",
	})
	errLedgerUnavailable = refuse(codes.Unavailable, &semelv1.Refusal{
		Code: "ledger_unavailable", Message: sendAgain, RetryAfter: durationpb.New(time.Second),
	})

	lowerCaseASCII = regexp.MustCompile(`[a-z]+`)
	printableASCII = regexp.MustCompile(`^[ -~]*$`)
)

func badRequest(message string) error {
	return refuse(codes.InvalidArgument, &semelv1.Refusal{Code: "bad_request", Message: message})
}

// answerWith gives a replay or a refusal to a call whose handler has not run.
func answerWith(answer *semel.Answer, method string) (any, error) {
	code := codes.FailedPrecondition
	switch answer.Outcome {
	case semelv1.Outcome_OUTCOME_REPLAYED:
		return replay(answer.Response, method)
	case semelv1.Outcome_OUTCOME_IN_PROGRESS:
		code = codes.Aborted
	case semelv1.Outcome_OUTCOME_CONFLICT, semelv1.Outcome_OUTCOME_INVALID:
		code = codes.InvalidArgument
	case semelv1.Outcome_OUTCOME_RATE_LIMITED, semelv1.Outcome_OUTCOME_QUOTA_EXCEEDED:
		code = codes.ResourceExhausted
	case semelv1.Outcome_OUTCOME_NOT_REPLAYABLE:
		code = codes.AlreadyExists
	}
	return nil, refuse(code, answer.Refusal)
}

func refuse(code codes.Code, refusal *semelv1.Refusal) error {
	info := &errdetails.ErrorInfo{Domain: "semel", Reason: lowerCaseASCII.ReplaceAllStringFunc(refusal.GetCode(), strings.ToUpper)}
	if rule := refusal.GetRule(); rule != "" {
		info.Metadata = map[string]string{"rule": rule}
	}
	details := []protoadapt.MessageV1{info}
	if delay := refusal.GetRetryAfter(); delay != nil {
		details = append(details, &errdetails.RetryInfo{RetryDelay: delay})
	}
	detailed, err := status.New(code, refusal.GetMessage()).WithDetails(details...)
	if err != nil {
		return err
	}
	return detailed.Err()
}

// addTrailers sends the ledger's headers as trailers, because a gRPC client stops its automatic retries
// once it has received headers.
func addTrailers(ctx context.Context, headers []*semelv1.Header) {
	trailers := metadata.MD{}
	for _, header := range headers {
		name := strings.ToLower(header.Name)
		isReserved := name == "content-type" || strings.HasPrefix(name, "grpc-")
		if isTextName(name) && !isReserved && printableASCII.MatchString(header.Value) {
			trailers.Append(name, header.Value)
		}
	}
	// It fails only if the call has ended.
	_ = grpc.SetTrailer(ctx, trailers)
}
