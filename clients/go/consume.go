package semel

import (
	"context"
	"errors"
	"time"

	semelv1 "semel.invalid/semel/v1"
)

// An Action is what a consumer should tell its broker about a message.
type Action string

// These are the actions that a [Verdict] can have.
const (
	Acknowledge Action = "acknowledge"
	Retry       Action = "retry"
	DeadLetter  Action = "dead-letter"
)

// A Verdict is what one delivery of a message came to.
type Verdict struct {
	Action Action
	// Reason is a word for logs and for the dead letter, such as "duplicate" or a refusal's code.
	Reason string
	// Delay is how long to wait before a retry. It is zero for the other actions.
	Delay time.Duration
	// Response is the work's response or its replay, if there is one.
	Response *semelv1.Response
	// Err is the work's or the ledger's error, if there is one.
	Err error
}

// Consume is [Client.Once] for one delivery of a queue's message, whose id is the request's key. It
// says what to tell the broker. A panic in the work abandons the attempt, and is not recovered.
func (c *Client) Consume(ctx context.Context, request *semelv1.ReserveRequest, work Work) Verdict {
	// The error alone cannot say whether the work ran, because the work may make calls of its own.
	var ran *Attempt
	answer, err := c.Once(ctx, request, func(ctx context.Context, attempt *Attempt) (*semelv1.Response, error) {
		ran = attempt
		return work(ctx, attempt)
	})
	if answer != nil {
		return verdictOf(answer, err)
	}

	verdict := Verdict{Action: Retry, Reason: "ledger_unavailable", Delay: c.retryDelay, Err: err}
	if ran != nil && ran.HadNoEffect(err) {
		verdict.Reason = "no_effect"
	} else if ran != nil {
		verdict.Reason = "failed"
	} else if failure, ok := errors.AsType[*LedgerError](err); ok && failure.Reason == "BAD_REQUEST" {
		return Verdict{Action: DeadLetter, Reason: "bad_request", Err: err}
	}
	return verdict
}

func verdictOf(answer *Answer, notCommitted error) Verdict {
	switch answer.Outcome {
	case semelv1.Outcome_OUTCOME_ACQUIRED, semelv1.Outcome_OUTCOME_EXEMPT:
		if notCommitted != nil {
			return Verdict{Action: Acknowledge, Reason: "not_committed", Response: answer.Response, Err: notCommitted}
		}
		return Verdict{Action: Acknowledge, Reason: "done", Response: answer.Response}
	case semelv1.Outcome_OUTCOME_REPLAYED:
		return Verdict{Action: Acknowledge, Reason: "duplicate", Response: answer.Response}
	case semelv1.Outcome_OUTCOME_NOT_REPLAYABLE:
		return Verdict{Action: Acknowledge, Reason: "duplicate"}
	}
	if delay := answer.Refusal.GetRetryAfter(); delay != nil {
		return Verdict{Action: Retry, Reason: answer.Refusal.GetCode(), Delay: delay.AsDuration()}
	}
	return Verdict{Action: DeadLetter, Reason: answer.Refusal.GetCode()}
}
