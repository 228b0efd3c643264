package main

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	semelv1 "payout/gen/semel/v1"
)

func payout() *semelv1.ReserveRequest {
	return &semelv1.ReserveRequest{
		Key:  &semelv1.Key{Scope: "shop", Value: "payout-1"},
		Hold: durationpb.New(time.Hour),
		Wait: durationpb.New(time.Minute),
	}
}

func expectRetry(t *testing.T, ledger semelv1.LedgerClient, expected semelv1.Outcome) {
	t.Helper()
	reply, err := ledger.Reserve(background, payout())
	if reply.GetOutcome() != expected {
		t.Errorf("a retry got %v and the error %v, not %v", reply.GetOutcome(), err, expected)
	}
}

func TestTheProgramPaysOnce(t *testing.T) {
	replica := startReplica(t, startEtcd(t))
	connect(t, replica)
	program := t.TempDir() + "/payout"
	check(t, exec.Command("go", "build", "-o", program).Run())

	for _, run := range []struct{ amount, prints string }{
		{"10.50", `^paying 10.50, .*\nOUTCOME_ACQUIRED 201 paid 10.50\n$`},
		{"10.50", `^OUTCOME_REPLAYED 201 paid 10.50\n$`},
		{"99.00", `^OUTCOME_CONFLICT 409 `},
	} {
		output, err := exec.Command(program, "-ledger", replica.address, "-amount", run.amount).CombinedOutput()
		if err != nil || !regexp.MustCompile(run.prints).Match(output) {
			t.Errorf("it printed %q with the error %v, not %s", output, err, run.prints)
		}
	}
}

func TestFailedWorkIsAbandoned(t *testing.T) {
	ledger := connect(t, startReplica(t, startEtcd(t)))
	failure := errors.New("the bank is down")
	caller, hangUp := context.WithCancel(background)
	defer hangUp()
	_, _, err := once(caller, ledger, payout(), func(context.Context, string) (*semelv1.Response, error) {
		hangUp()
		return nil, failure
	})
	if !errors.Is(err, failure) {
		t.Errorf("the error is %v", err)
	}
	expectRetry(t, ledger, semelv1.Outcome_OUTCOME_UNRESOLVED)
}

func TestCallsAreSentAgainWhenTheirReplicaDies(t *testing.T) {
	etcd := startEtcd(t)
	dying := startReplica(t, etcd)
	ledger := connect(t, dying, startReplica(t, etcd))
	const duplicates = 4
	done := make(chan bool)
	_, _, err := once(background, ledger, payout(), func(context.Context, string) (*semelv1.Response, error) {
		for duplicate := 0; duplicate < duplicates; duplicate++ {
			go func() {
				expectRetry(t, ledger, semelv1.Outcome_OUTCOME_REPLAYED)
				done <- true
			}()
		}
		// Half of the duplicates come to wait at each replica.
		time.Sleep(time.Second)
		return &semelv1.Response{}, dying.Kill()
	})
	check(t, err)
	for duplicate := 0; duplicate < duplicates; duplicate++ {
		<-done
	}
}

func TestCallsLeaveAReplicaThatIsNotReady(t *testing.T) {
	etcd := startEtcd(t)
	stopping, staying := startReplica(t, etcd, "--drain-delay", "10m"), startReplica(t, etcd)
	ledger := connect(t, stopping, staying)
	check(t, stopping.Signal(syscall.SIGTERM))
	until(t, "calls reach only the ready replica", func() bool {
		addresses := answering(ledger)
		return addresses[staying.address] && !addresses[stopping.address]
	})
}

func TestACommitOutlastsAnOutage(t *testing.T) {
	etcd := startEtcd(t)
	ledger := connect(t, startReplica(t, etcd))
	_, _, err := once(background, ledger, payout(), func(context.Context, string) (*semelv1.Response, error) {
		check(t, etcd.Signal(syscall.SIGSTOP))
		until(t, "the ledger is down", func() bool {
			_, err := ledger.Get(background, &semelv1.GetRequest{Record: &semelv1.GetRequest_Key{Key: payout().Key}})
			return status.Code(err) == codes.Unavailable
		})
		// Longer than the service config gives one call.
		time.AfterFunc(11*time.Second, func() { _ = etcd.Signal(syscall.SIGCONT) })
		return &semelv1.Response{}, nil
	})
	check(t, err)
	expectRetry(t, ledger, semelv1.Outcome_OUTCOME_REPLAYED)
}
