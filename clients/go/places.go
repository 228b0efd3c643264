package semel

import (
	"context"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	semelv1 "semel.invalid/semel/v1"
)

const (
	// A replica takes 2,048 calls at once on one connection. Fewer keep each call's wait short.
	maxCalls = 1664
	// Reserves leave some places free, or duplicates that wait for a key would keep out the very Commit
	// that they wait for.
	maxReserves = 1408
	// Only so many of those Reserves may wait for another attempt, or duplicates would keep out every
	// other key. The rest are sent without a wait, so a duplicate among them gets IN_PROGRESS at once.
	maxWaiters = 1024
)

// places bounds the calls that a client has in flight. Further calls queue here, and a call's timeout
// starts only when it leaves the queue. If they queued inside the connection, a long queue would make
// every call time out and be sent again.
type places struct{ calls, reserves, waiters semaphore }

func newPlaces() places {
	return places{make(semaphore, maxCalls), make(semaphore, maxReserves), make(semaphore, maxWaiters)}
}

// occupy calls send, with the request or with a copy that does not wait, once the request has a place.
func (p places) occupy(ctx context.Context, request proto.Message, send func(proto.Message) error) error {
	reserve, isReserve := request.(*semelv1.ReserveRequest)
	if !isReserve {
		return p.calls.during(ctx, func() error { return send(request) })
	}
	return p.reserves.during(ctx, func() error {
		select {
		case p.waiters <- struct{}{}:
			defer func() { <-p.waiters }()
		default:
			reserve = proto.CloneOf(reserve)
			reserve.Wait = durationpb.New(0)
		}
		return p.calls.during(ctx, func() error { return send(reserve) })
	})
}

type semaphore chan struct{}

func (s semaphore) during(ctx context.Context, use func() error) error {
	select {
	case s <- struct{}{}:
		defer func() { <-s }()
		return use()
	case <-ctx.Done():
		return ctx.Err()
	}
}
