package semel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"google.golang.org/grpc/codes"
)

// Test for these errors with [errors.Is]. One that comes from the ledger also wraps a [LedgerError].
var (
	// ErrNotReserved means that the ledger could not be asked, so the work did not run.
	ErrNotReserved = errors.New("semel: the work was not started")
	// ErrNotCommitted means that the work ran, but that its response is not known to be saved.
	ErrNotCommitted = errors.New("semel: the work ran, but is not known to be committed")
	// ErrHoldLost means that another attempt may have the key. It is the [context.Cause] with which
	// the work's context is then cancelled.
	ErrHoldLost = errors.New("semel: the hold was lost")
	// ErrNoRecord means that the key is free, or that no record has the id.
	ErrNoRecord = errors.New("semel: there is no such record")
	// ErrUnavailable means that the ledger was down or overloaded for as long as the call was sent.
	ErrUnavailable = errors.New("semel: the ledger is unavailable")
	// ErrClosed means that the client has been shut down.
	ErrClosed = errors.New("semel: the client is closed")
)

// A LedgerError says that the ledger refused a call, or could not be reached.
//
// It is not a gRPC status, so a service that returns it does not pass the ledger's code off as its own.
type LedgerError struct {
	Code codes.Code
	// Reason is the ledger's, such as "LEDGER_FULL". It is empty if the ledger did not answer.
	Reason  string
	Message string
}

func (e *LedgerError) Error() string {
	return cmp.Or(e.Reason, e.Code.String()) + ": " + e.Message
}

// Is matches [ErrHoldLost], [ErrNoRecord] and [ErrUnavailable].
func (e *LedgerError) Is(target error) bool {
	switch target {
	case ErrHoldLost:
		return e.Reason == "RESERVATION_LOST"
	case ErrNoRecord:
		return e.Reason == "NO_RECORD"
	case ErrUnavailable:
		return isPassing(e)
	}
	return false
}

// isPassing reports whether the same call may succeed later. A broken connection can have any of
// these codes.
func isPassing(e *LedgerError) bool {
	switch e.Code {
	case codes.Unavailable, codes.Unknown, codes.Canceled, codes.Internal, codes.DeadlineExceeded:
		return true
	}
	// Without a reason, this code is HTTP/2's request to slow down.
	return e.Code == codes.ResourceExhausted && e.Reason == ""
}

// isPassingOrLockedOut also accepts a refused credential, as during a botched rotation.
func isPassingOrLockedOut(e *LedgerError) bool {
	return isPassing(e) || e.Code == codes.Unauthenticated || e.Code == codes.PermissionDenied
}

// isNotFinal reports whether a call that ends work could still succeed.
func isNotFinal(e *LedgerError) bool {
	switch e.Reason {
	case "RESERVATION_LOST", "ALREADY_COMMITTED", "UNREADABLE_RECORD":
		return false
	}
	return e.Code != codes.InvalidArgument && e.Code != codes.OutOfRange
}

// WithReason wraps an error that the work returns, and sets the reason that operators read in the
// abandoned record. Without it the reason is the error's type, as an error's text may hold a secret.
//
// If err is nil, so is the result.
func WithReason(err error, reason string) error {
	if err == nil {
		return nil
	}
	return &reasonedError{err, reason}
}

type reasonedError struct {
	error
	reason string
}

func (e *reasonedError) Unwrap() error { return e.error }

func releaseReason(err error) string {
	if reasoned, ok := errors.AsType[*reasonedError](err); ok {
		return reasoned.reason
	}
	switch {
	case errors.Is(err, ErrHoldLost):
		return "hold lost"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return "timeout"
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}
