package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	semelv1 "payout/gen/semel/v1"
)

// A work returns a final answer, success or not, or an error if it cannot tell what it has done.
// It must stop when its context ends, since nothing here extends the hold.
type work func(ctx context.Context, recordID string) (*semelv1.Response, error)

// once runs the work unless its key was used before. It returns what to send the end user: the
// work's response, a replay of it, or a refusal.
func once(
	ctx context.Context, ledger semelv1.LedgerClient, request *semelv1.ReserveRequest, run work,
) (semelv1.Outcome, *semelv1.Response, error) {
	// With this id, a Reserve that gRPC sends again gets its own reservation back.
	request.AttemptId = rand.Text()

	sent := time.Now()
	reply, err := ledger.Reserve(ctx, request)
	if err != nil {
		return 0, nil, fmt.Errorf("the key could not be reserved: %w", err)
	}

	var response *semelv1.Response
	switch reply.Outcome {
	case semelv1.Outcome_OUTCOME_ACQUIRED:
		held, cancel := context.WithDeadline(ctx, sent.Add(reply.Reservation.Hold.AsDuration()))
		defer cancel()
		response, err = attempt(held, ledger, reply.Reservation, run)
	case semelv1.Outcome_OUTCOME_EXEMPT:
		response, err = run(ctx, "")
	default:
		response = reply.Response
	}
	if response != nil {
		response.Headers = append(response.Headers, reply.Headers...)
	}
	return reply.Outcome, response, err
}

func attempt(
	held context.Context, ledger semelv1.LedgerClient, reservation *semelv1.Reservation, run work,
) (*semelv1.Response, error) {
	response, err := run(held, reservation.RecordId)

	// Not the caller's context: the ledger must hear of the work even after a hang-up.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err != nil {
		// A Release that fails leaves the hold to lapse, which also abandons the attempt.
		_, _ = ledger.Release(ctx, &semelv1.ReleaseRequest{Token: reservation.Token})
		return nil, err
	}

	// gRPC gives up after five tries, which a Commit must outlast.
	for {
		_, err := ledger.Commit(ctx, &semelv1.CommitRequest{Token: reservation.Token, Response: response})
		if err == nil {
			return response, nil
		}
		if !isPassing(err) || ctx.Err() != nil {
			return response, fmt.Errorf("the work is done, but could not be committed: %w", err)
		}
		time.Sleep(time.Second)
	}
}

// A connection that broke is reported under any of these codes, depending on when it broke.
func isPassing(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Internal, codes.Unknown:
		return true
	}
	return false
}
