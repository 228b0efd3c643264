// Package scripted has what the HTTP and gRPC test servers need to follow their runners' files.
package scripted

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"semel.invalid/semel"
)

// Path names a file in the folder that the runner gave as the last argument.
func Path(name string) string { return filepath.Join(os.Args[len(os.Args)-1], name) }

// Read decodes a JSON file of that folder.
func Read[T any](name string) (value T) {
	Check(json.Unmarshal(Must(os.ReadFile(Path(name))), &value))
	return value
}

// RecordRun appends a line to a script's runs.
func RecordRun(script string, line any) {
	file := Must(os.OpenFile(Path(script+".runs"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600))
	defer file.Close()
	Must(fmt.Fprintln(file, line))
}

// WaitForGo waits until the runner lets the script go on, or ctx ends.
func WaitForGo(ctx context.Context, script string) error {
	for ctx.Err() == nil {
		if _, err := os.Stat(Path(script + ".go")); err == nil {
			return nil
		}
		time.Sleep(20 * time.Millisecond)
	}
	return ctx.Err()
}

// AttemptNumber is 0 where no key is held.
func AttemptNumber(ctx context.Context) uint32 {
	if attempt := semel.AttemptFrom(ctx); attempt != nil {
		return attempt.Reservation().Attempt
	}
	return 0
}

// StateCosts gives the true costs to the handler's attempt.
func StateCosts(ctx context.Context, costs map[string]uint64) {
	for name, amount := range costs {
		semel.AttemptFrom(ctx).SetCost(name, amount)
	}
}

// Connect makes a client that soon gives up on a ledger that is down.
func Connect(url string) *semel.Client {
	return Must(semel.NewClient(url, semel.WithResendFor(time.Second)))
}

// Must exits on an error.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Check exits on an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
