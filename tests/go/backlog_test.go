package tests

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

// A stalledLedger notes each Reserve's key, and answers only once it is told to go on.
type stalledLedger struct {
	semelv1.UnimplementedLedgerServer
	keys     sync.Map
	keyCount atomic.Int64
	goOn     chan struct{}
}

func (l *stalledLedger) Reserve(_ context.Context, request *semelv1.ReserveRequest) (*semelv1.ReserveResponse, error) {
	if _, isResent := l.keys.LoadOrStore(request.Key.Value, true); !isResent {
		l.keyCount.Add(1)
	}
	<-l.goOn
	return &semelv1.ReserveResponse{Outcome: semelv1.Outcome_OUTCOME_REPLAYED}, nil
}

// If such Reserves stayed, a slow ledger would get a backlog without a bound, which nobody waits for.
func TestAQueuedReserveLeavesWithItsCaller(t *testing.T) {
	const reservesInFlight = 1408
	stalled, server := &stalledLedger{goOn: make(chan struct{})}, grpc.NewServer()
	semelv1.RegisterLedgerServer(server, stalled)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go server.Serve(listener)
	defer server.Stop()

	client := ledger{url: "http://" + listener.Addr().String()}.connect(t)
	for range reservesInFlight {
		go client.Once(t.Context(), newPayout(), pay)
	}
	until(t, "further Reserves must queue", func() bool { return stalled.keyCount.Load() == reservesInFlight })
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = client.Once(brief, newPayout(), pay)
	expectErrors(t, err, semel.ErrNotReserved, context.DeadlineExceeded)

	close(stalled.goOn)
	check(t, client.Close())
	expect(t, stalled.keyCount.Load(), reservesInFlight)
}
