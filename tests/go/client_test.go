package tests

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

const (
	committed = semelv1.State_STATE_COMMITTED
	abandoned = semelv1.State_STATE_ABANDONED
)

func expectErrors(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("the error %q is not %q", err, target)
		}
	}
}

func TestACancelledContextDoesNotStopTheCommit(t *testing.T) {
	client, payout := startLedger(t).connect(t), newPayout()
	caller, hangUp := context.WithCancel(t.Context())
	_, err := client.Once(caller, payout, func(ctx context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		hangUp()
		<-ctx.Done()
		return pay(ctx, attempt)
	})
	check(t, err)
	expectRecord(t, client, payout.Key, committed, "")
}

func TestTheCommitOutlastsItsCallerAndCloseWaitsForIt(t *testing.T) {
	ledger := startLedger(t)
	client, payout := ledger.connect(t), newPayout()
	caller, hangUp := context.WithCancel(t.Context())
	answer, err := client.Once(caller, payout, func(ctx context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		check(t, ledger.Signal(syscall.SIGSTOP))
		// The signal has taken effect once a call gets no answer.
		until(t, "the ledger is frozen", func() bool {
			brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			_, err := client.Admit(brief, &semelv1.AdmitRequest{Scope: "shop"})
			return err != nil
		})
		hangUp()
		return pay(ctx, attempt)
	})
	expectErrors(t, err, semel.ErrNotCommitted, context.Canceled)
	expect(t, answer.Response.Status, 201)

	check(t, ledger.Signal(syscall.SIGCONT))
	check(t, client.Close())
	expectRecord(t, ledger.connect(t), payout.Key, committed, "")
}

func TestALostHoldCancelsTheWork(t *testing.T) {
	client, payout := startLedger(t).connect(t), newPayout()
	payout.Hold = durationpb.New(2 * time.Second)
	_, err := client.Once(t.Context(), payout, func(ctx context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		release(t, client, attempt)
		<-ctx.Done()
		expect(t, context.Cause(ctx), semel.ErrHoldLost)
		return nil, ctx.Err()
	})
	expectErrors(t, err, semel.ErrHoldLost, context.Canceled)
}

func TestAPanicAbandonsTheAttemptAndGoesOn(t *testing.T) {
	client, payout := startLedger(t).connect(t), newPayout()
	defer func() {
		expect(t, recover(), "a secret")
		expectRecord(t, client, payout.Key, abandoned, "panic")
		check(t, client.Close())
	}()
	_, _ = client.Once(t.Context(), payout, func(context.Context, *semel.Attempt) (*semelv1.Response, error) {
		panic("a secret")
	})
}

func TestTheWorksErrorComesBackAndItsTextIsNotStored(t *testing.T) {
	client := startLedger(t).connect(t)
	for reason, failure := range map[string]error{
		"syscall.Errno": fmt.Errorf("a secret: %w", &fs.PathError{Err: syscall.EIO}),
		"timeout":       fmt.Errorf("a secret: %w", context.DeadlineExceeded),
		"bank said 502": semel.WithReason(errors.New("a secret"), "bank said 502"),
	} {
		payout := newPayout()
		_, err := client.Once(t.Context(), payout, func(context.Context, *semel.Attempt) (*semelv1.Response, error) {
			return nil, failure
		})
		expect(t, err, failure)
		expectRecord(t, client, payout.Key, abandoned, reason)
	}
}

func TestNoEffectFreesOnlyItsOwnKey(t *testing.T) {
	client, outer, inner := startLedger(t).connect(t), newPayout(), newPayout()
	_, err := client.Once(t.Context(), outer, func(ctx context.Context, _ *semel.Attempt) (*semelv1.Response, error) {
		_, err := client.Once(ctx, inner, func(_ context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
			return nil, fmt.Errorf("paying: %w", attempt.NoEffect(syscall.EIO))
		})
		return nil, err
	})
	expectErrors(t, err, syscall.EIO)
	expectRecord(t, client, outer.Key, abandoned, "syscall.Errno")
	_, err = get(t, client, inner.Key)
	expectErrors(t, err, semel.ErrNoRecord)
}

func TestWrappingNoErrorGivesNoError(t *testing.T) {
	client, payout := startLedger(t).connect(t), newPayout()
	_, err := client.Once(t.Context(), payout, func(ctx context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		response, err := pay(ctx, attempt)
		return response, semel.WithReason(attempt.NoEffect(err), "bank refused")
	})
	expect(t, err == nil, true)
	expectRecord(t, client, payout.Key, committed, "")
}

func TestErrorsSayWhyTheWorkDidNotRun(t *testing.T) {
	client := startLedger(t).connect(t)
	_, err := brokenLedger(t).connect(t, semel.WithResendFor(0)).Once(t.Context(), newPayout(), pay)
	expectErrors(t, err, semel.ErrNotReserved, semel.ErrUnavailable)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = client.Once(cancelled, newPayout(), pay)
	expectErrors(t, err, semel.ErrNotReserved, context.Canceled)

	for _, malformed := range []*semelv1.ReserveRequest{nil, {Key: &semelv1.Key{Scope: "shop", Value: "\xff"}}} {
		_, err = client.Once(t.Context(), malformed, pay)
		failure, _ := errors.AsType[*semel.LedgerError](err)
		expect(t, failure.Code, codes.InvalidArgument)
	}

	check(t, client.Close())
	_, err = client.Once(t.Context(), newPayout(), pay)
	expectErrors(t, err, semel.ErrNotReserved, semel.ErrClosed)
}

func TestAHeaderThatIsNotUTF8IsStillCommitted(t *testing.T) {
	client, payout := startLedger(t).connect(t), newPayout()
	_, err := client.Once(t.Context(), payout, func(context.Context, *semel.Attempt) (*semelv1.Response, error) {
		return &semelv1.Response{Headers: []*semelv1.Header{{Name: "Payee", Value: "Zo\xeb"}}}, nil
	})
	check(t, err)
	record, err := get(t, client, payout.Key)
	check(t, err)
	expect(t, record.Response.Headers[0].Value, "Zoë")
}

func TestRunningWorkMayMakeCallsDuringAShutdown(t *testing.T) {
	client, closed := startLedger(t).connect(t), make(chan error)
	_, err := client.Once(t.Context(), newPayout(), func(ctx context.Context, _ *semel.Attempt) (*semelv1.Response, error) {
		go func() { closed <- client.Close() }()
		until(t, "other callers are refused", func() bool {
			_, err := get(t, client, newPayout().Key)
			return errors.Is(err, semel.ErrClosed)
		})
		_, err := client.Once(ctx, newPayout(), pay)
		return nil, err
	})
	check(t, err)
	check(t, <-closed)
}

func TestShutdownGivesUpAtItsDeadline(t *testing.T) {
	client := startLedger(t).connect(t)
	_, err := client.Once(t.Context(), newPayout(), func(ctx context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		expect(t, client.Shutdown(brief), context.DeadlineExceeded)
		return pay(ctx, attempt)
	})
	expectErrors(t, err, semel.ErrNotCommitted, semel.ErrClosed)
}
