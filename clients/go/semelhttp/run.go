package semelhttp

import (
	"context"

	"semel.invalid/semel"
	"semel.invalid/semel/internal/edge"
	"semel.invalid/semel/internal/receipt"
	semelv1 "semel.invalid/semel/v1"
)

// A run is a call of Once on a goroutine of its own, whose work only waits to be told how it ended.
// The handler can so stay on the server's goroutine, where its panics belong, and can end its attempt
// in the middle of a response that is too large to hold back.
type run struct {
	// began gives the work's context. It is closed, and answer and err are set, when Once returns.
	began  chan context.Context
	ending chan ending
	answer *semel.Answer
	err    error
}

type ending struct {
	response *semelv1.Response
	failure  error
}

func (e *exchange) start(reserve *semelv1.ReserveRequest) *run {
	r := &run{began: make(chan context.Context), ending: make(chan ending)}
	caller := e.request.Context()
	work := semel.Work(func(ctx context.Context, _ *semel.Attempt) (*semelv1.Response, error) {
		r.began <- ctx
		ended := <-r.ending
		return ended.response, ended.failure
	})
	if e.Receipts != nil {
		reserve, work = (*receipt.Table)(e.Receipts).Protect(context.WithoutCancel(caller), reserve, work)
	}
	go func() {
		defer close(r.began)
		r.answer, r.err = edge.Once(caller, e.client, reserve, work)
	}()
	return r
}

// end returns an error only if a response that was to be committed must not be sent, because its
// receipt's transaction has failed. If only the ledger's Commit fails, the client has logged that.
func (r *run) end(response *semelv1.Response, failure error) error {
	r.ending <- ending{response, failure}
	<-r.began
	if failure == nil && r.answer == nil {
		return r.err
	}
	return nil
}
