package semel

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	semelv1 "semel.invalid/semel/v1"
)

const (
	minExtendInterval      = 100 * time.Millisecond
	pauseAfterFailedExtend = time.Second
)

// A hold keeps a key, or the places of work that has a ticket, until the work has ended. If the work
// has neither, the hold is never extended and cannot lapse.
type hold struct {
	client        *Client
	token, ticket string
	length        *durationpb.Duration

	mutex sync.Mutex
	// until is the time up to which the key is surely held. It is zero if nothing is held.
	until         time.Time
	isLost        bool
	tellOfLoss    func()
	lapse         *time.Timer
	stopExtending context.CancelFunc
}

func newHold(client *Client, reply *semelv1.ReserveResponse, length *durationpb.Duration, sent time.Time) *hold {
	h := &hold{client: client, length: length, tellOfLoss: func() {}}
	if reservation := reply.Reservation; reservation != nil {
		h.token, h.until = reservation.Token, sent.Add(reservation.Hold.AsDuration())
	} else if reply.Hold != nil {
		h.ticket, h.until = reply.Ticket, sent.Add(reply.Hold.AsDuration())
	}
	return h
}

// keep extends the hold in the background until end is called.
func (h *hold) keep(ctx context.Context) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if !h.until.IsZero() {
		ctx, h.stopExtending = context.WithCancel(ctx)
		h.lapse = time.AfterFunc(time.Until(h.until), func() { h.checkLoss() })
		go h.keepExtending(ctx)
	}
}

// keepExtending extends with two thirds of the hold left. It goes on after a lapse, which an Extend
// can undo.
func (h *hold) keepExtending(ctx context.Context) {
	for sleep(ctx, max(h.timeLeft()/3, minExtendInterval)) {
		err := h.extend(ctx, nil)
		if ctx.Err() != nil || errors.Is(err, ErrClosed) {
			return
		}
		if err != nil {
			h.client.Logger().WarnContext(ctx, "semel: a hold could not be extended", "error", err)
			sleep(ctx, pauseAfterFailedExtend)
		}
	}
}

func (h *hold) extend(ctx context.Context, checkpoint *semelv1.Checkpoint) error {
	request := &semelv1.ExtendRequest{Token: h.token, Ticket: h.ticket, Hold: h.length, Checkpoint: checkpoint}
	reply := &semelv1.ExtendResponse{}
	sent, err := h.client.replicas.call(ctx, request, reply, resending{duration: h.client.resendFor, after: isPassing})
	if failure, ok := errors.AsType[*LedgerError](err); ok && failure.Code == codes.FailedPrecondition {
		h.end()
	}
	if err != nil {
		return err
	}

	h.mutex.Lock()
	defer h.mutex.Unlock()
	if until := sent.Add(reply.Hold.AsDuration()); until.After(h.until) {
		h.until = until
		if h.lapse != nil && !h.isLost {
			h.lapse.Reset(time.Until(until))
		}
	}
	return nil
}

func (h *hold) timeLeft() time.Duration {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return time.Until(h.until)
}

// checkLoss reads the clock, because a process that was frozen may get here before the timer fires.
func (h *hold) checkLoss() bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	hasLapsed := !h.until.IsZero() && !time.Now().Before(h.until)
	// A lapse is final only once the hold is being kept, as work may have been told of it by then.
	if hasLapsed && h.lapse != nil {
		h.isLost = true
		h.tellOfLoss()
	}
	return hasLapsed || h.isLost
}

// onLoss calls tell when the hold is lost, or at once if it is lost already.
func (h *hold) onLoss(tell func()) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.tellOfLoss = tell
	if h.isLost {
		tell()
	}
}

func (h *hold) end() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.isLost = true
	h.tellOfLoss()
	if h.lapse != nil {
		h.lapse.Stop()
		h.stopExtending()
	}
}
