// Payout pays once for each key, through plain gRPC stubs. docs/guides/write-a-client.md says how to
// build it. A Go service should use the client in clients/go instead.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	semelv1 "payout/gen/semel/v1"
)

func main() {
	replicas := flag.String("ledger", "127.0.0.1:50051", "the replicas, separated by commas")
	configPath := flag.String("config", "../../clients/service-config.json", "the gRPC service config")
	key := flag.String("key", "payout-2041", "the idempotency key")
	amount := flag.String("amount", "10.50", "what to pay")
	flag.Parse()
	log.SetFlags(0)

	config, err := os.ReadFile(*configPath)
	if err != nil {
		log.Fatal(err)
	}
	connection, err := dial(strings.Split(*replicas, ","), string(config))
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	request := &semelv1.ReserveRequest{
		Key:     &semelv1.Key{Scope: "merchant-7", Value: *key, Method: "POST", Path: "/payouts"},
		Payload: &semelv1.Payload{Content: &semelv1.Payload_Body{Body: []byte(*amount)}},
	}
	pay := func(_ context.Context, recordID string) (*semelv1.Response, error) {
		fmt.Printf("paying %s, with the key %s at the bank\n", *amount, recordID)
		return &semelv1.Response{Status: 201, Body: []byte("paid " + *amount)}, nil
	}
	outcome, response, err := once(context.Background(), semelv1.NewLedgerClient(connection), request, pay)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s %d %s\n", outcome, response.Status, response.Body)
}
