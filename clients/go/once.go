package semel

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"semel.invalid/semel/internal/fit"
	semelv1 "semel.invalid/semel/v1"
)

// Work is what must not run twice. It returns its final answer, whether that is a success or a
// failure such as a declined card. Work that has nothing to say returns a nil response.
//
// An error or a panic abandons the attempt, because the work may have happened. To free the key
// instead, return [Attempt.NoEffect].
//
// The context ends with the caller's, and when the hold is lost.
type Work func(ctx context.Context, attempt *Attempt) (*semelv1.Response, error)

// An Answer is what a request came to.
type Answer struct {
	// Outcome is ACQUIRED or EXEMPT if the work ran in this call.
	Outcome semelv1.Outcome
	// Response is what to send the end user, whatever the outcome. It has the RateLimit headers.
	Response *semelv1.Response
	// Refusal says why the request was turned away, if it was.
	Refusal *semelv1.Refusal
	// Usage says where the limits and quotas that apply stood after the request was charged.
	Usage []*semelv1.Usage
}

// Once runs the work unless its key was used before, and commits the work's response for replay. It
// extends the hold while the work runs, and chooses the request's attempt id.
//
// A replay or a refusal is an answer, not an error. The error is [ErrNotReserved] if the work did
// not run, or else the work's own error, or [ErrNotCommitted]. With ErrNotCommitted, Once also returns
// the answer.
//
// If ctx ends before the work begins, the key is freed. The end of ctx never stops a Commit: Once
// waits up to 5 more seconds for it, and the Commit then goes on until [Client.Shutdown].
func (c *Client) Once(ctx context.Context, request *semelv1.ReserveRequest, work Work) (*Answer, error) {
	request = cmp.Or(proto.CloneOf(request), &semelv1.ReserveRequest{})
	return c.run(ctx, work, func() (*Attempt, error) { return c.reserve(ctx, request) })
}

// Meter runs work that has no key, if the limits admit it. It keeps the work's places under limits on
// concurrency, and then settles the costs that the work gave to [Attempt.SetCost].
//
// The outcome is EXEMPT if the work ran, and otherwise RATE_LIMITED. The errors are those of
// [Client.Once], except that a failure to settle is only logged.
func (c *Client) Meter(ctx context.Context, request *semelv1.AdmitRequest, work Work) (*Answer, error) {
	request = cmp.Or(proto.CloneOf(request), &semelv1.AdmitRequest{})
	return c.run(ctx, work, func() (*Attempt, error) { return c.admit(ctx, request) })
}

func (c *Client) run(ctx context.Context, work Work, begin func() (*Attempt, error)) (*Answer, error) {
	if err := c.jobs.enter(ctx); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotReserved, err)
	}
	defer c.jobs.leave()
	attempt, err := acquire(ctx, c.jobs, begin, func(unwanted *Attempt) {
		unwanted.forgo(context.WithoutCancel(ctx), context.Canceled)
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotReserved, err)
	}

	reply := attempt.reply
	answer := &Answer{reply.Outcome, reply.Response, reply.Refusal, reply.Usage}
	if reply.Outcome != semelv1.Outcome_OUTCOME_ACQUIRED && reply.Outcome != semelv1.Outcome_OUTCOME_EXEMPT {
		return answer, nil
	}
	response, err := c.perform(ctx, attempt, work)
	if err != nil {
		return nil, err
	}

	kept := fit.Response(response)
	answer.Response = &semelv1.Response{}
	proto.Merge(answer.Response, response)
	answer.Response.Headers = append(answer.Response.Headers, reply.Headers...)
	err = c.jobs.finish(ctx, func(ctx context.Context) error { return attempt.commit(ctx, kept) })
	if err != nil && reply.Outcome == semelv1.Outcome_OUTCOME_ACQUIRED {
		return answer, fmt.Errorf("%w: %w", ErrNotCommitted, err)
	}
	return answer, nil
}

// perform runs the work, and releases the attempt if the work fails or panics.
func (c *Client) perform(ctx context.Context, attempt *Attempt, work Work) (*semelv1.Response, error) {
	working, cancel := context.WithCancelCause(ContextWithAttempt(ctx, attempt))
	attempt.hold.onLoss(func() { cancel(ErrHoldLost) })

	// The panic is not recovered, so it goes on with its own stack.
	failure := WithReason(errors.New("the work did not return"), "panic")
	defer func() {
		cancel(nil)
		if failure != nil {
			_ = c.jobs.finish(ctx, func(ctx context.Context) error {
				attempt.release(ctx, failure)
				return nil
			})
		}
	}()

	var response *semelv1.Response
	response, failure = work(working, attempt)
	if errors.Is(failure, context.Canceled) && context.Cause(working) == ErrHoldLost {
		failure = fmt.Errorf("%w: %w", ErrHoldLost, failure)
	}
	return response, failure
}
