package main

// Real etcd and replicas on loopback.

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	semelv1 "payout/gen/semel/v1"
)

const anyPort = "127.0.0.1:0"

var background = context.Background()

type server struct {
	*os.Process
	address string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs a program until the test ends, and waits for the line that names its address.
func start(t *testing.T, announcement, program string, args ...string) server {
	command := exec.Command(program, args...)
	output, err := command.StdoutPipe()
	check(t, err)
	command.Stderr = command.Stdout
	check(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})

	pattern := regexp.MustCompile(announcement + `.*?(127\.0\.0\.1:\d+)`)
	var seen []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		seen = append(seen, lines.Text())
		if match := pattern.FindStringSubmatch(lines.Text()); match != nil {
			go func() {
				for lines.Scan() {
				}
			}()
			return server{command.Process, match[1]}
		}
	}
	t.Fatalf("%s ended:\n%s", program, strings.Join(seen, "\n"))
	return server{}
}

func startEtcd(t *testing.T) server {
	t.Parallel()
	url := "http://" + anyPort
	return start(t, "serving (?:insecure )?client", "etcd", "--data-dir", t.TempDir(),
		"--listen-peer-urls", url, "--listen-client-urls", url, "--advertise-client-urls", url,
		"--enable-grpc-gateway=false")
}

func startReplica(t *testing.T, etcd server, args ...string) server {
	serve := []string{"serve", "--etcd", "http://" + etcd.address, "--listen", anyPort, "--ops-listen", anyPort}
	return start(t, "for gRPC", os.Getenv("SEMEL_BINARY"), append(serve, args...)...)
}

// connect uses the service config, and returns once calls have reached every replica.
func connect(t *testing.T, replicas ...server) semelv1.LedgerClient {
	config, err := os.ReadFile("../../clients/service-config.json")
	check(t, err)
	var addresses []string
	for _, replica := range replicas {
		addresses = append(addresses, replica.address)
	}
	connection, err := dial(addresses, string(config))
	check(t, err)
	t.Cleanup(func() { connection.Close() })

	ledger := semelv1.NewLedgerClient(connection)
	until(t, "calls reach every replica", func() bool { return len(answering(ledger)) == len(replicas) })
	return ledger
}

// answering is the set of replicas that answer a few calls.
func answering(ledger semelv1.LedgerClient) map[string]bool {
	addresses := map[string]bool{}
	for call := 0; call < 4; call++ {
		var replica peer.Peer
		if _, err := ledger.Admit(background, &semelv1.AdmitRequest{Scope: "shop"}, grpc.Peer(&replica)); err == nil {
			addresses[replica.Addr.String()] = true
		}
	}
	return addresses
}

func until(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never came true: ", what)
		}
	}
}
