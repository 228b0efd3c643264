package tests

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"testing"
	"time"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

// ../queues/README.md describes a delivery's fields.
type delivery struct {
	Namespace, Body, Ledger, Work, Action, Reason string
	ID, Response                                  *string
	Resume                                        *bool
	Attempt                                       *uint32
	During                                        *delivery
	Delay                                         [2]float64
}

func TestEachDeliveryGetsItsVerdict(t *testing.T) {
	delay := semel.WithRetryDelay(7 * time.Second)
	clients := map[string]*semel.Client{
		"":     startLedger(t).connect(t, delay),
		"down": brokenLedger(t).connect(t, delay, semel.WithResendFor(0)),
	}
	text, err := os.ReadFile("../queues/cases.json")
	check(t, err)
	var cases []struct {
		Name       string
		Deliveries []delivery
	}
	check(t, json.Unmarshal(text, &cases))
	for _, each := range cases {
		t.Run(each.Name, func(t *testing.T) {
			for _, d := range each.Deliveries {
				d.deliver(t, clients)
			}
		})
	}
}

func (d delivery) deliver(t *testing.T, clients map[string]*semel.Client) {
	client, hasRun := clients[d.Ledger], false
	request := &semelv1.ReserveRequest{
		Key: &semelv1.Key{Namespace: d.Namespace, Scope: t.Name(), Value: *cmp.Or(d.ID, new("event-1"))},
		Payload: &semelv1.Payload{
			ContentType: "application/json", Content: &semelv1.Payload_Body{Body: []byte(cmp.Or(d.Body, "{}"))},
		},
		Resume: d.Resume,
	}
	verdict := client.Consume(t.Context(), request, func(_ context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		hasRun = true
		if d.Attempt != nil {
			expect(t, attempt.Reservation().Attempt, *d.Attempt)
		}
		if d.During != nil {
			d.During.deliver(t, clients)
		}
		switch failure := errors.New("the case says to fail"); d.Work {
		case "fails":
			return nil, failure
		case "no effect":
			return nil, attempt.NoEffect(failure)
		case "is released":
			release(t, client, attempt)
		}
		return &semelv1.Response{Body: []byte("result")}, nil
	})

	expect(t, hasRun, d.Attempt != nil)
	expect(t, string(verdict.Action), d.Action)
	expect(t, verdict.Reason, d.Reason)
	if seconds := verdict.Delay.Seconds(); seconds < d.Delay[0] || seconds > d.Delay[1] {
		t.Errorf("the delay is %v, not within %v", verdict.Delay, d.Delay)
	}
	if d.Response != nil {
		expect(t, string(verdict.Response.GetBody()), *d.Response)
	}
}
