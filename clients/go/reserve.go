package semel

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	semelv1 "semel.invalid/semel/v1"
)

const (
	// No policy sets a longer wait.
	longestWait = time.Minute
	// A 4 MiB Reserve has this much room beside its other fields. The gateway uses the same.
	maxSentBodyBytes = 4<<20 - 128<<10
)

// reserve changes the request, which must therefore be the client's own copy.
func (c *Client) reserve(ctx context.Context, request *semelv1.ReserveRequest) (*Attempt, error) {
	request.AttemptId = rand.Text()
	if body := request.Payload.GetBody(); len(body) > maxSentBodyBytes {
		digest := sha256.Sum256(body)
		request.Payload.Content = &semelv1.Payload_Digest{Digest: digest[:]}
	}
	wait := longestWait
	if request.Wait != nil {
		wait = min(max(request.Wait.AsDuration(), 0), longestWait)
	}

	mayHaveApplied := false
	isResent := func(failure *LedgerError) bool {
		mayHaveApplied = mayHaveApplied || isPassing(failure)
		return isPassing(failure)
	}
	reply := &semelv1.ReserveResponse{}
	sent, err := c.replicas.call(ctx, request, reply, resending{duration: c.resendFor, after: isResent, wait: wait, mayAcquire: true})
	if err != nil {
		if mayHaveApplied {
			c.withdrawals.add(ctx, request)
		}
		return nil, err
	}
	return c.begin(ctx, reply, request, sent)
}

// admit treats admitted work as a request that the policy exempts.
func (c *Client) admit(ctx context.Context, request *semelv1.AdmitRequest) (*Attempt, error) {
	reply := &semelv1.AdmitResponse{}
	sent, err := c.replicas.call(ctx, request, reply, resending{duration: c.resendFor, after: isPassing, mayAcquire: true})
	if err != nil {
		return nil, err
	}
	outcome := semelv1.Outcome_OUTCOME_RATE_LIMITED
	if reply.Admitted {
		outcome = semelv1.Outcome_OUTCOME_EXEMPT
	}
	return c.begin(ctx, &semelv1.ReserveResponse{
		Outcome:  outcome,
		Response: reply.Response,
		Refusal:  reply.Refusal,
		Headers:  reply.Headers,
		Usage:    reply.Usage,
		Ticket:   reply.Ticket,
		Hold:     reply.Hold,
	}, request, sent)
}

// An opening is the Reserve or the Admit with which work begins.
type opening interface {
	GetHold() *durationpb.Duration
	GetCosts() map[string]uint64
}

// begin starts to keep whatever the reply holds, which is nothing after a replay or a refusal.
func (c *Client) begin(ctx context.Context, reply *semelv1.ReserveResponse, request opening, sent time.Time) (*Attempt, error) {
	// The hold is kept until the attempt has ended, even if the caller has gone.
	ctx = context.WithoutCancel(ctx)
	attempt := &Attempt{client: c, reply: reply, hold: newHold(c, reply, request.GetHold(), sent), estimates: request.GetCosts()}
	// A reply can arrive so late that its hold has run out. Work must not begin without the hold.
	if attempt.IsLost() {
		if err := attempt.hold.extend(ctx, nil); err != nil {
			c.jobs.spawn(func() { attempt.forgo(ctx, ErrHoldLost) })
			return nil, err
		}
	}
	attempt.hold.keep(ctx)
	return attempt, nil
}
