// Driver is the Go client's remote control. tests/clients/README.md has its contract.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"

	"google.golang.org/protobuf/proto"

	"semel.invalid/semel"
)

type order struct {
	ID, Client, Work              int
	Do, Method, How, Traceparent  string
	Request, Response, Checkpoint []byte
	Costs                         map[string]uint64
	URLs                          []string
	Token, CA, Cert, Key          string
	ResendForMs                   *int64 `json:"resend_for_ms"`
	CommitForMs                   *int64 `json:"commit_for_ms"`
}

type fields map[string]any

var (
	// These hold a *semel.Client and a *work, by the id of the order that made each.
	clients, works sync.Map
	printing       sync.Mutex
)

func main() {
	for input := json.NewDecoder(os.Stdin); ; {
		var o order
		if err := input.Decode(&o); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		// The work is listed before the next order is read, since that order may cancel it.
		if o.Do == "once" || o.Do == "meter" {
			o.Work = o.ID
			works.Store(o.ID, newWork(o))
		}
		go func() {
			reply, err := obey(o)
			if err != nil {
				reply = fields{"error": describe(err, "ledger")}
			}
			report(o.ID, reply)
		}()
	}
}

func obey(o order) (fields, error) {
	client, work := find[semel.Client](&clients, o.Client), find[work](&works, o.Work)
	switch o.Do {
	case "connect":
		return nil, connect(o)
	case "close":
		return nil, client.Close()
	case "once":
		return work.once(client, o)
	case "meter":
		return work.meter(client, o)
	case "call":
		return call(context.Background(), client, o)
	case "cancel":
		work.cancel()
		return nil, nil
	}
	return work.obey(o)
}

func find[T any](all *sync.Map, id int) *T {
	found, _ := all.Load(id)
	value, _ := found.(*T)
	return value
}

// describe gives a failure of the ledger the kind, and any other error the kind "other".
func describe(err error, kind string) fields {
	if failure, ok := errors.AsType[*semel.LedgerError](err); ok {
		return fields{"kind": kind, "message": err.Error(), "code": uint32(failure.Code), "reason": failure.Reason}
	}
	return fields{"kind": "other", "message": err.Error()}
}

func report(id int, reply fields) {
	line := fields{"id": id}
	for name, value := range reply {
		line[name] = value
	}
	printing.Lock()
	defer printing.Unlock()
	check(json.NewEncoder(os.Stdout).Encode(line))
}

func decode[M proto.Message](encoded []byte, message M) M {
	check(proto.Unmarshal(encoded, message))
	return message
}

func encode(message proto.Message) []byte {
	// An empty message must not become JSON's null.
	encoded, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, message)
	check(err)
	return encoded
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
