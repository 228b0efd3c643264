package semel

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"semel.invalid/semel/internal/fit"
	semelv1 "semel.invalid/semel/v1"
)

// Batch makes many independent calls, and answers them in order. The holds are yours to extend.
//
// A failed item is sent again for as long as a call of its own would be. A Reserve without an attempt
// id is given one, and its key is freed if its answer never reaches you. The batch goes on after ctx
// has ended, so that its Commits are not lost.
func (c *Client) Batch(ctx context.Context, request *semelv1.BatchRequest) (*semelv1.BatchResponse, error) {
	if err := c.jobs.enter(context.WithoutCancel(ctx)); err != nil {
		return nil, err
	}
	defer c.jobs.leave()
	b := newBatch(c, proto.CloneOf(request).GetItems())
	run := func() (*semelv1.BatchResponse, error) { return b.run(context.WithoutCancel(ctx)) }
	return acquire(ctx, c.jobs, run, func(unwanted *semelv1.BatchResponse) {
		b.withdraw(ctx, func(number int) bool { return unwanted.Items[number].GetReserve().GetReservation() != nil })
	})
}

type batch struct {
	client *Client
	items  []*semelv1.BatchRequest_Item
	// ours has the numbers of the Reserves that may be withdrawn. A caller who chose an attempt id can
	// win its reservation back, and may be at work under it by the time of a withdrawal.
	ours []int
	// isInDoubt marks the items that have failed in a way that leaves unknown what they did.
	isInDoubt []bool
}

func newBatch(client *Client, items []*semelv1.BatchRequest_Item) *batch {
	b := &batch{client: client, items: items, isInDoubt: make([]bool, len(items))}
	for number, item := range items {
		if reserve := item.GetReserve(); reserve != nil && reserve.AttemptId == "" {
			reserve.AttemptId = rand.Text()
			b.ours = append(b.ours, number)
		}
		if commit := item.GetCommit(); commit.GetResponse() != nil {
			commit.Response = fit.Response(commit.Response)
		}
	}
	return b
}

func (b *batch) run(ctx context.Context) (*semelv1.BatchResponse, error) {
	duration, isResent := b.client.resendFor, isPassing
	if slices.ContainsFunc(b.items, endsAttempt) {
		duration, isResent = b.client.commitFor, isNotFinal
	}
	giveUp := time.Now().Add(duration)
	results, err := b.send(ctx, b.items, resending{duration: duration, after: func(failure *LedgerError) bool {
		for number := range b.isInDoubt {
			b.isInDoubt[number] = b.isInDoubt[number] || isPassing(failure)
		}
		return isResent(failure)
	}})
	if err != nil {
		b.withdraw(ctx, func(number int) bool { return b.isInDoubt[number] })
		return nil, err
	}
	b.resendFailed(ctx, results, giveUp)
	b.fetchCrowdedOut(ctx, results)
	b.withdraw(ctx, func(number int) bool { return b.isInDoubt[number] && results[number].GetReserve() == nil })
	return &semelv1.BatchResponse{Items: results}, nil
}

// resendFailed replaces the results of items that the store failed. It never drops an answer.
func (b *batch) resendFailed(ctx context.Context, results []*semelv1.BatchResponse_Item, giveUp time.Time) {
	var pauses pauses
	for {
		var numbers []int
		var failed []*semelv1.BatchRequest_Item
		for number, item := range b.items {
			if isWorthResending(item, results[number].GetFailure()) {
				b.isInDoubt[number] = true
				numbers, failed = append(numbers, number), append(failed, item)
			}
		}
		if len(failed) == 0 || time.Now().After(giveUp) || b.client.replicas.isClosed.Load() {
			return
		}
		time.Sleep(pauses.next())
		// If the whole call fails, the earlier failures stand until the next round.
		again, _ := b.send(ctx, failed, resending{after: isPassing})
		for i, result := range again {
			results[numbers[i]] = result
		}
	}
}

// fetchCrowdedOut asks again, alone, for each replay that did not fit in the batch's reply.
func (b *batch) fetchCrowdedOut(ctx context.Context, results []*semelv1.BatchResponse_Item) {
	for number, result := range results {
		if result.GetFailure().GetReason() != semelv1.ErrorReason_ERROR_REASON_BATCH_FULL {
			continue
		}
		alone, err := b.send(ctx, b.items[number:number+1], resending{duration: b.client.resendFor, after: isPassing})
		if err != nil {
			return
		}
		results[number] = alone[0]
	}
}

func (b *batch) send(
	ctx context.Context, items []*semelv1.BatchRequest_Item, how resending,
) ([]*semelv1.BatchResponse_Item, error) {
	reply := &semelv1.BatchResponse{}
	if _, err := b.client.replicas.call(ctx, &semelv1.BatchRequest{Items: items}, reply, how); err != nil {
		return nil, err
	}
	if len(reply.Items) != len(items) {
		return nil, fmt.Errorf("semel: a batch of %d items got %d answers", len(items), len(reply.Items))
	}
	return reply.Items, nil
}

func (b *batch) withdraw(ctx context.Context, isLeftHeld func(number int) bool) {
	for _, number := range b.ours {
		if isLeftHeld(number) {
			b.client.withdrawals.add(ctx, b.items[number].GetReserve())
		}
	}
}

func endsAttempt(item *semelv1.BatchRequest_Item) bool {
	return item.GetCommit() != nil || item.GetRelease() != nil
}

func isWorthResending(item *semelv1.BatchRequest_Item, failure *semelv1.Failure) bool {
	if failure == nil {
		return false
	}
	reason := strings.TrimPrefix(failure.Reason.String(), "ERROR_REASON_")
	err := &LedgerError{codes.Code(failure.Code), reason, failure.Message}
	if endsAttempt(item) {
		return isNotFinal(err)
	}
	return isPassing(err)
}
