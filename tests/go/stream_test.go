package tests

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

func (l ledger) hasStreamedCalls(t *testing.T) bool {
	response, err := http.Get(l.opsURL + "/metrics")
	check(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	check(t, err)
	return regexp.MustCompile(`(?m)^semel_streamed_calls_total [1-9]`).Match(metrics)
}

// admitMany makes enough calls at once to open a stream.
func admitMany(t *testing.T, client *semel.Client, scope string, wanted codes.Code) {
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			_, err := client.Admit(t.Context(), &semelv1.AdmitRequest{Scope: scope})
			if failure, ok := errors.AsType[*semel.LedgerError](err); ok {
				expect(t, failure.Code, wanted)
			} else if err != nil || wanted != codes.OK {
				t.Errorf("got %v, not %v", err, wanted)
			}
		})
	}
	callers.Wait()
}

func TestTheStreamCanBeTurnedOff(t *testing.T) {
	ledger := startLedger(t)
	client := ledger.connect(t, semel.WithStream(false))
	for range 5 {
		admitMany(t, client, "shop", codes.OK)
	}
	expect(t, ledger.hasStreamedCalls(t), false)
}

func TestARequestThatCannotBeEncodedFailsNoOtherOnTheStream(t *testing.T) {
	ledger := startLedger(t)
	client := ledger.connect(t)
	until(t, "a stream is open", func() bool {
		admitMany(t, client, "shop", codes.OK)
		return ledger.hasStreamedCalls(t)
	})
	var groups sync.WaitGroup
	groups.Go(func() { admitMany(t, client, "\xff", codes.InvalidArgument) })
	groups.Go(func() { admitMany(t, client, "shop", codes.OK) })
	groups.Wait()
}
