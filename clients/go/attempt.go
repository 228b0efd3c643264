package semel

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	semelv1 "semel.invalid/semel/v1"
)

// An Attempt is one go at the work. Its methods may be called from any goroutine.
type Attempt struct {
	client          *Client
	reply           *semelv1.ReserveResponse
	hold            *hold
	estimates       map[string]uint64
	givesBackClaims atomic.Bool

	mutex sync.Mutex
	costs map[string]uint64
}

type attemptKey struct{}

// AttemptFrom returns the attempt whose work was given ctx, or nil if there is none. A handler under
// the middleware or the interceptor finds its attempt in this way.
func AttemptFrom(ctx context.Context) *Attempt {
	attempt, _ := ctx.Value(attemptKey{}).(*Attempt)
	return attempt
}

// ContextWithAttempt returns a copy of ctx in which [AttemptFrom] finds the attempt.
func ContextWithAttempt(ctx context.Context, attempt *Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{}, attempt)
}

// Reservation has the attempt's number, fence, record id and key id, and the checkpoint and claims
// that the attempt inherits. For an exempt request all of these are empty.
func (a *Attempt) Reservation() *semelv1.Reservation {
	return cmp.Or(a.reply.Reservation, &semelv1.Reservation{})
}

// Resumed returns the record that this attempt took over, as it was before. It is nil for a new key.
func (a *Attempt) Resumed() *semelv1.Record { return a.reply.Record }

// Headers returns the RateLimit headers, for work that sends its own response.
func (a *Attempt) Headers() []*semelv1.Header { return a.reply.Headers }

// IsLost reports whether another attempt may have the key. Start nothing irreversible if it does. The
// work's context says the same, but IsLost reads the clock, and so is right just after a long pause.
func (a *Attempt) IsLost() bool { return a.hold.checkLoss() }

// Checkpoint saves how far the work has come, for an attempt that resumes it. The step must grow. For
// an exempt request it does nothing.
func (a *Attempt) Checkpoint(ctx context.Context, step uint32, data []byte) error {
	if a.hold.token == "" {
		return nil
	}
	return a.hold.extend(ctx, &semelv1.Checkpoint{Step: step, Data: data})
}

// SetCost states a true cost, which replaces the estimate of that name however the work ends. The
// last amount for a name counts.
func (a *Attempt) SetCost(name string, amount uint64) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.costs == nil {
		a.costs = map[string]uint64{}
	}
	a.costs[strings.ToValidUTF8(name, "?")] = amount
}

// GiveBackClaims has the Commit give the key's claims back. Call it if the work failed for good and
// created nothing.
func (a *Attempt) GiveBackClaims() { a.givesBackClaims.Store(true) }

// GivesBackClaims reports whether [Attempt.GiveBackClaims] was called.
func (a *Attempt) GivesBackClaims() bool { return a.givesBackClaims.Load() }

// NoEffect wraps an error that the work returns, to say that this attempt surely changed nothing. A
// first attempt without a checkpoint then frees its key. The mark names this attempt, so an error
// from nested work cannot free the key of the work around it.
//
// If err is nil, so is the result: work that has succeeded must keep its key.
func (a *Attempt) NoEffect(err error) error {
	if err == nil {
		return nil
	}
	return &harmlessError{err, a}
}

type harmlessError struct {
	error
	attempt *Attempt
}

func (e *harmlessError) Unwrap() error { return e.error }

// HadNoEffect reports whether the error was marked by this attempt's [Attempt.NoEffect].
func (a *Attempt) HadNoEffect(failure error) bool {
	harmless, ok := errors.AsType[*harmlessError](failure)
	return ok && harmless.attempt == a
}

func (a *Attempt) trueCosts() map[string]uint64 {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return maps.Clone(a.costs)
}

// commit is tried even after a lapse, because the ledger accepts it unless the key was taken over.
func (a *Attempt) commit(ctx context.Context, response *semelv1.Response) error {
	defer a.hold.end()
	if a.hold.token == "" {
		a.settle(ctx)
		return nil
	}
	request := &semelv1.CommitRequest{
		Token: a.hold.token, Response: response, GiveBackClaims: a.GivesBackClaims(), Costs: a.trueCosts(),
	}
	err := a.client.end(ctx, request, &semelv1.CommitResponse{})
	if err != nil {
		// The caller may have gone, and would then never hear of this.
		a.client.Logger().ErrorContext(ctx, "semel: work is not committed", "record_id", a.Reservation().RecordId, "error", err)
	}
	return err
}

// release only logs its own failure. The hold then lapses, which abandons the attempt.
func (a *Attempt) release(ctx context.Context, failure error) {
	defer a.hold.end()
	if a.hold.token == "" {
		a.settle(ctx)
		return
	}
	request := &semelv1.ReleaseRequest{
		Token:    a.hold.token,
		NoEffect: a.HadNoEffect(failure),
		Reason:   strings.ToValidUTF8(releaseReason(failure), "?"),
		Costs:    a.trueCosts(),
	}
	logger := a.client.Logger().With("record_id", a.Reservation().RecordId)
	if !request.NoEffect {
		logger.WarnContext(ctx, "semel: an attempt is abandoned", "reason", request.Reason)
	}
	if err := a.client.end(ctx, request, &semelv1.ReleaseResponse{}); err != nil {
		logger.WarnContext(ctx, "semel: an attempt could not be released", "error", err)
	}
}

// forgo ends an attempt whose work never began.
func (a *Attempt) forgo(ctx context.Context, cause error) {
	a.costs = noCosts(a.estimates)
	a.release(ctx, a.NoEffect(cause))
}

// noCosts returns the true costs of work that never began.
func noCosts(estimates map[string]uint64) map[string]uint64 {
	costs := map[string]uint64{}
	for name := range estimates {
		costs[name] = 0
	}
	return costs
}

// settle makes no call for work that has neither a place to free nor a cost to correct.
func (a *Attempt) settle(ctx context.Context) {
	request := &semelv1.SettleRequest{Ticket: a.reply.Ticket, Costs: a.trueCosts()}
	if request.Ticket == "" || a.reply.Hold == nil && len(request.Costs) == 0 {
		return
	}
	if err := a.client.end(ctx, request, &semelv1.SettleResponse{}); err != nil {
		a.client.Logger().WarnContext(ctx, "semel: work could not be settled", "error", err)
	}
}
