package semelhttp

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"semel.invalid/semel"
	"semel.invalid/semel/internal/edge"
	"semel.invalid/semel/internal/refusal"
	semelv1 "semel.invalid/semel/v1"
)

// An exchange is one request, from its Reserve to its answer.
type exchange struct {
	*middleware
	next    http.Handler
	writer  http.ResponseWriter
	request *http.Request
	upload  upload
}

func (e *exchange) serve() {
	e.upload.room.budget = e.clientBudget
	defer e.upload.room.giveBack()
	reserve, err := e.describe()
	if err != nil {
		e.fail(err)
		return
	}
	if reserve == nil {
		e.passOn(e.request.Context(), &relay{exchange: e})
		return
	}

	run := e.start(reserve)
	working, hasBegun := <-run.began
	switch {
	case !hasBegun && run.answer == nil:
		e.explain(run.err, reserve.Key)
	case !hasBegun:
		// An answer from a receipt holds even if its Commit has failed.
		e.answer(run.answer, reserve.Key)
	case edge.HoldsKey(semel.AttemptFrom(working)):
		e.attempt(working, run, len(e.costs)+len(reserve.Costs) > 0)
	default:
		defer run.end(nil, nil)
		e.passOn(working, e.newRelay(semel.AttemptFrom(working)))
	}
}

// passOn runs the handler for a request that leaves no record.
func (e *exchange) passOn(ctx context.Context, writer *relay) {
	e.upload.room.giveBack()
	defer e.takeCosts(writer.attempt)
	e.handle(ctx, writer)
	writer.ensureHead()
}

// attempt runs the handler for a request that holds its key.
func (e *exchange) attempt(working context.Context, run *run, hasCosts bool) {
	// The work's context ends with the attempt, but a large response goes on after that.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(working))
	defer cancel(nil)
	defer context.AfterFunc(working, func() {
		if context.Cause(working) == semel.ErrHoldLost {
			cancel(semel.ErrHoldLost)
		}
	})()

	writer := &capture{
		relay:  e.newRelay(semel.AttemptFrom(working)),
		run:    run,
		before: e.writer.Header().Clone(),
		room:   room{budget: e.responseBudget},
		// With receipts, no success may be sent before its transaction has been committed.
		waitsForCosts: hasCosts && e.Receipts == nil,
		noticeHangUp:  func() { context.AfterFunc(e.request.Context(), func() { cancel(nil) }) },
	}
	hasReturned := false
	defer func() { writer.finish(hasReturned) }()
	e.handle(ctx, writer)
	hasReturned = true
}

func (e *exchange) handle(ctx context.Context, writer http.ResponseWriter) {
	request := e.request.WithContext(ctx)
	request.Body = e.bodyAgain()
	// The server removes a form's temporary files only if it finds the form in its own request.
	defer func() { e.request.MultipartForm = request.MultipartForm }()
	e.next.ServeHTTP(writer, request)
}

// explain answers a request whose handler has not run because of an error.
func (e *exchange) explain(err error, key *semelv1.Key) {
	if !errors.Is(err, semel.ErrNotReserved) {
		e.fail(err)
		return
	}
	if message, ok := edge.BadRequest(err); ok {
		e.fail(refusal.BadRequest(message))
		return
	}
	ctx := e.request.Context()
	if ctx.Err() == nil {
		e.client.Logger().WarnContext(ctx, "semel: a Reserve failed", "error", err)
	}
	if key.Value == "" && errors.Is(err, semel.ErrUnavailable) && slices.Contains(e.PassWhenDown, e.request.Method) {
		e.passOn(ctx, e.newRelay(nil))
		return
	}
	e.fail(refusal.LedgerUnavailable)
}

// answer sends a replay or a refusal.
func (e *exchange) answer(answer *semel.Answer, key *semelv1.Key) {
	e.upload.room.giveBack()
	isFromReceipt := answer.Outcome == semelv1.Outcome_OUTCOME_ACQUIRED
	switch {
	case key.Value == unacceptableKey && answer.Refusal.GetRule() == "":
		e.fail(refusal.BodyTooLarge(e.MaxBodyBytes))
	case isFromReceipt && answer.Response.BodyOmitted:
		e.fail(refusal.NotReplayable)
	case isFromReceipt || answer.Outcome == semelv1.Outcome_OUTCOME_REPLAYED:
		e.sendReplay(answer.Response)
	default:
		e.sendRefusal(answer.Response)
	}
}

func (e *exchange) fail(err error) {
	if refused, ok := errors.AsType[*refusal.Refusal](err); ok {
		e.sendRefusal(e.wording.Render(refused))
	} else if e.ErrorHandler != nil {
		e.ErrorHandler(e.writer, e.request, err)
	} else {
		e.client.Logger().ErrorContext(e.request.Context(), "semel: a request failed", "error", err)
		http.Error(e.writer, http.StatusText(http.StatusInternalServerError), http.StatusInternalServerError)
	}
}
