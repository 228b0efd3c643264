// These tests cover what is particular to Go. tests/clients has the faults that every client must survive.
package tests

import (
	"bufio"
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

type ledger struct {
	*os.Process
	url, opsURL string
}

// startLedger serves the queue cases' policy until the test ends, and makes the test parallel.
func startLedger(t *testing.T) ledger {
	t.Parallel()
	command := exec.Command(os.Getenv("SEMEL_BINARY"), "serve", "--data-dir", t.TempDir(),
		"--policy", "../queues/policy.toml", "--listen", "127.0.0.1:0", "--ops-listen", "127.0.0.1:0")
	output, err := command.StdoutPipe()
	check(t, err)
	command.Stderr = command.Stdout
	check(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})

	announcement := regexp.MustCompile(`Listening for (gRPC|ops) on .*?(127\.0\.0\.1:\d+)`)
	urls := map[string]string{}
	for lines := bufio.NewScanner(output); lines.Scan(); t.Log(lines.Text()) {
		if match := announcement.FindStringSubmatch(lines.Text()); match != nil {
			urls[match[1]] = "http://" + match[2]
		}
		if len(urls) == 2 {
			go func() {
				for lines.Scan() {
				}
			}()
			return ledger{command.Process, urls["gRPC"], urls["ops"]}
		}
	}
	t.Fatal("the ledger has exited")
	return ledger{}
}

// brokenLedger drops every connection.
func brokenLedger(t *testing.T) ledger {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			connection.Close()
		}
	}()
	return ledger{url: "http://" + listener.Addr().String()}
}

func (l ledger) connect(t *testing.T, options ...semel.Option) *semel.Client {
	options = append([]semel.Option{semel.WithLogger(slog.New(slog.DiscardHandler))}, options...)
	client, err := semel.NewClient(l.url, options...)
	check(t, err)
	// The test's context has ended by then, so the shutdown waits for nothing.
	t.Cleanup(func() { _ = client.Shutdown(t.Context()) })
	return client
}

func newPayout() *semelv1.ReserveRequest {
	return &semelv1.ReserveRequest{Key: &semelv1.Key{Scope: "shop", Value: rand.Text()}}
}

func pay(context.Context, *semel.Attempt) (*semelv1.Response, error) {
	return &semelv1.Response{Status: 201}, nil
}

func get(t *testing.T, client *semel.Client, key *semelv1.Key) (*semelv1.Record, error) {
	found, err := client.Get(t.Context(), &semelv1.GetRequest{Record: &semelv1.GetRequest_Key{Key: key}})
	return found.GetRecord(), err
}

func expectRecord(t *testing.T, client *semel.Client, key *semelv1.Key, state semelv1.State, reason string) {
	t.Helper()
	record, err := get(t, client, key)
	check(t, err)
	expect(t, record.State, state)
	expect(t, record.ReleaseReason, reason)
}

// release takes the key from a running attempt, as a takeover would.
func release(t *testing.T, client *semel.Client, attempt *semel.Attempt) {
	call := &semelv1.BatchRequest_Item_Release{Release: &semelv1.ReleaseRequest{Token: attempt.Reservation().Token}}
	_, err := client.Batch(t.Context(), &semelv1.BatchRequest{Items: []*semelv1.BatchRequest_Item{{Call: call}}})
	check(t, err)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("got %v, not %v", got, wanted)
	}
}

func until(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never came true: ", what)
		}
	}
}
