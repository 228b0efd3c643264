// Package edge has what the HTTP middleware and the gRPC interceptor share.
package edge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"unicode/utf8"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

// The ledger takes no longer scope or attribute.
const maxValueBytes = 512

// Once is the client's Once for a server's request, whose context is caller.
//
// Work that holds a key is not cancelled with its caller, so that the caller's retry gets a replay.
// When the work has ended, Once waits only a few seconds for the ledger.
func Once(
	caller context.Context, client *semel.Client, request *semelv1.ReserveRequest, work semel.Work,
) (*semel.Answer, error) {
	waiting, stopWaiting := context.WithCancel(context.WithoutCancel(caller))
	defer stopWaiting()
	detach := context.AfterFunc(caller, stopWaiting)
	defer detach()
	return client.Once(waiting, request, func(working context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		defer stopWaiting()
		if !detach() || caller.Err() != nil {
			ChargeNothing(attempt, request)
			return nil, attempt.NoEffect(fmt.Errorf("%w: %w", semel.ErrNotReserved, caller.Err()))
		}
		if !HoldsKey(attempt) {
			working = semel.ContextWithAttempt(caller, attempt)
		}
		return work(working, attempt)
	})
}

// HoldsKey is false for an exempt request.
func HoldsKey(attempt *semel.Attempt) bool { return attempt.Reservation().Token != "" }

// ChargeNothing takes back the estimates of work that will not run.
func ChargeNothing(attempt *semel.Attempt, request *semelv1.ReserveRequest) {
	for name := range request.GetCosts() {
		attempt.SetCost(name, 0)
	}
}

// BadRequest returns the ledger's complaint, if the Reserve failed through the end user's mistake.
func BadRequest(err error) (message string, ok bool) {
	if failure, ok := errors.AsType[*semel.LedgerError](err); ok && failure.Reason == "BAD_REQUEST" {
		return failure.Message, true
	}
	return "", false
}

// FitValues replaces a scope or an attribute that is too long, or is not UTF-8, by its digest.
func FitValues(request *semelv1.ReserveRequest) {
	request.Key.Scope = fitValue(request.Key.Scope)
	for name, value := range request.Attributes {
		if fitted := fitValue(value); fitted != value {
			request.Attributes[name] = fitted
		}
	}
}

func fitValue(value string) string {
	if len(value) <= maxValueBytes && utf8.ValidString(value) {
		return value
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(value)))
}

// Because returns an error whose text is also the reason in the abandoned record.
func Because(reason string) error { return semel.WithReason(errors.New(reason), reason) }
