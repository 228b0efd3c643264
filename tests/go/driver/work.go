package main

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/propagation"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

var errSecret = errors.New("a secret")

// A work waits for the order that ends it.
type work struct {
	id     int
	caller context.Context
	cancel context.CancelFunc
	ending chan order
	// running is the work's own context. It is set before began is closed.
	running context.Context
	began   chan struct{}
}

func newWork(o order) *work {
	traced := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": o.Traceparent})
	caller, cancel := context.WithCancel(traced)
	return &work{id: o.ID, caller: caller, cancel: cancel, ending: make(chan order, 1), began: make(chan struct{})}
}

func (w *work) once(client *semel.Client, o order) (fields, error) {
	answer, err := client.Once(w.caller, decode(o.Request, &semelv1.ReserveRequest{}), w.run)
	if err != nil {
		return failed(answer, err)
	}
	return fields{"reply": encode(&semelv1.ReserveResponse{
		Outcome: answer.Outcome, Response: answer.Response, Refusal: answer.Refusal, Usage: answer.Usage,
	})}, nil
}

func (w *work) meter(client *semel.Client, o order) (fields, error) {
	answer, err := client.Meter(w.caller, decode(o.Request, &semelv1.AdmitRequest{}), w.run)
	if err != nil {
		return failed(answer, err)
	}
	admitted := answer.Outcome == semelv1.Outcome_OUTCOME_EXEMPT
	return fields{"reply": encode(&semelv1.AdmitResponse{
		Admitted: admitted, Response: answer.Response, Refusal: answer.Refusal, Usage: answer.Usage,
	})}, nil
}

func failed(answer *semel.Answer, err error) (fields, error) {
	switch {
	case errors.Is(err, errSecret):
		return fields{"error": fields{"kind": "work", "message": err.Error()}}, nil
	case errors.Is(err, semel.ErrNotCommitted):
		failure := describe(err, "not_committed")
		failure["response"] = encode(answer.Response)
		return fields{"error": failure}, nil
	}
	return nil, err
}

func (w *work) run(ctx context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
	w.running = ctx
	close(w.began)
	report(w.id, fields{"began": encode(attempt.Reservation())})

	// The work outlasts a lost hold, as the suite then still gives it orders.
	var o order
	select {
	case o = <-w.ending:
	case <-w.caller.Done():
		return nil, ctx.Err()
	}
	switch {
	case o.Do == "return":
		return decode(o.Response, &semelv1.Response{}), nil
	case o.How == "timeout":
		return nil, errors.Join(errSecret, context.DeadlineExceeded)
	case o.How == "no_effect":
		return nil, attempt.NoEffect(errSecret)
	}
	return nil, errSecret
}

func (w *work) obey(o order) (fields, error) {
	<-w.began
	attempt := semel.AttemptFrom(w.running)
	switch o.Do {
	case "checkpoint":
		checkpoint := decode(o.Checkpoint, &semelv1.Checkpoint{})
		return nil, attempt.Checkpoint(w.caller, checkpoint.Step, checkpoint.Data)
	case "is_lost":
		return fields{"lost": attempt.IsLost()}, nil
	case "wait_lost":
		<-w.running.Done()
	case "give_back_claims":
		attempt.GiveBackClaims()
	case "set_costs":
		for name, amount := range o.Costs {
			attempt.SetCost(name, amount)
		}
	case "return", "fail":
		w.ending <- o
	default:
		return nil, fmt.Errorf("there is no order %q", o.Do)
	}
	return nil, nil
}
