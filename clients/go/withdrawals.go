package semel

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	semelv1 "semel.invalid/semel/v1"
)

const (
	// The requests that wait to be withdrawn may add up to this size, and each counts for at least
	// minWithdrawalBytes.
	maxWithdrawalsBytes = 64 << 20
	minWithdrawalBytes  = 4 << 10
	// More withdrawals at once would overload a ledger that has just come back.
	maxWithdrawalsAtOnce = 32
	// A client that is shutting down waits this long for the next withdrawal to end.
	drainPatience = 2 * time.Second
)

// withdrawals frees the keys of Reserves whose answers nobody got. Such a Reserve may still have
// applied, and its key would then be abandoned although no work ran.
type withdrawals struct {
	replicas  *replicas
	resendFor time.Duration
	turns     semaphore

	mutex        sync.Mutex
	waitingBytes int
	// oneEnded is closed and replaced whenever a withdrawal ends.
	oneEnded chan struct{}
}

func newWithdrawals(replicas *replicas, resendFor time.Duration) *withdrawals {
	return &withdrawals{
		replicas:  replicas,
		resendFor: resendFor,
		turns:     make(semaphore, maxWithdrawalsAtOnce),
		oneEnded:  make(chan struct{}),
	}
}

// add frees the key once the ledger is back, as far as memory allows. It takes the request over.
func (w *withdrawals) add(ctx context.Context, request *semelv1.ReserveRequest) {
	size := max(proto.Size(request), minWithdrawalBytes)
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if request.Key.GetValue() == "" || w.waitingBytes+size > maxWithdrawalsBytes {
		return
	}
	w.waitingBytes += size
	giveUp := time.Now().Add(w.resendFor)
	go func() {
		w.turns <- struct{}{}
		w.withdraw(context.WithoutCancel(ctx), request, time.Until(giveUp))
		<-w.turns

		w.mutex.Lock()
		defer w.mutex.Unlock()
		w.waitingBytes -= size
		close(w.oneEnded)
		w.oneEnded = make(chan struct{})
	}()
}

// withdraw stops at any error. Either the key has no record, or the hold is left to lapse.
func (w *withdrawals) withdraw(ctx context.Context, request *semelv1.ReserveRequest, duration time.Duration) {
	how := resending{duration: duration, after: isPassingOrLockedOut}
	get, found := &semelv1.GetRequest{Record: &semelv1.GetRequest_Key{Key: request.Key}}, &semelv1.GetResponse{}
	if _, err := w.replicas.call(ctx, get, found, how); err != nil || found.Record.GetState() == semelv1.State_STATE_COMMITTED {
		return
	}

	// Only the attempt id can win this record back. The call takes nothing over.
	request.Wait, request.Resume, request.Cost = durationpb.New(0), new(false), new(uint64(0))
	reply := &semelv1.ReserveResponse{}
	if _, err := w.replicas.call(ctx, request, reply, how); err != nil || reply.Reservation == nil {
		return
	}
	release := &semelv1.ReleaseRequest{Token: reply.Reservation.Token, NoEffect: true, Costs: noCosts(request.Costs)}
	_, _ = w.replicas.call(ctx, release, &semelv1.ReleaseResponse{}, resending{duration: duration, after: isNotFinal})
}

// drain waits for as long as withdrawals keep ending, which they do not in an outage.
func (w *withdrawals) drain(ctx context.Context) error {
	for {
		w.mutex.Lock()
		waitingBytes, oneEnded := w.waitingBytes, w.oneEnded
		w.mutex.Unlock()
		if waitingBytes == 0 {
			return nil
		}
		select {
		case <-oneEnded:
		case <-time.After(drainPatience):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
