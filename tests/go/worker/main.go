// Worker serves receipts on database/sql. tests/receipts/README.md has its contract.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"semel.invalid/semel"
	"semel.invalid/semel/semelhttp"
	"semel.invalid/semel/semelsql"
	semelv1 "semel.invalid/semel/v1"
	"semel.invalid/tests/internal/scripted"
)

var (
	clientFor = cached(func(urls string) *semel.Client {
		return scripted.Must(semel.NewClient(urls, semel.WithLogger(slog.New(slog.DiscardHandler))))
	})
	receiptsFor = cached(func(role string) *semelsql.Receipts {
		db := scripted.Must(sql.Open("pgx", fmt.Sprintf("postgresql://%s@%s/postgres?sslmode=disable", role, os.Args[2])))
		db.SetMaxOpenConns(12)
		db.SetMaxIdleConns(12)
		return semelsql.New(db, "")
	})
)

func cached[T any](build func(string) T) func(string) T {
	var built sync.Map
	return func(name string) T {
		get, _ := built.LoadOrStore(name, sync.OnceValue(func() T { return build(name) }))
		return get.(func() T)()
	}
}

func main() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r); err != nil {
			sendError(w, r, err)
		}
	})
	log.Fatal(http.ListenAndServe(os.Args[1], mux))
}

func serve(w http.ResponseWriter, r *http.Request) error {
	client, receipts := clientFor(r.Header.Get("X-Ledger")), receiptsFor(r.Header.Get("X-Role"))
	switch {
	case r.URL.Path == "/migrate":
		return receipts.Migrate(r.Context())
	case r.URL.Path == "/prune":
		count, err := receipts.Prune(r.Context(), semelsql.PruneOptions{Grace: 24 * time.Hour, Piece: 2})
		return sendJSON(w, count, err)
	case r.URL.Path == "/reconcile":
		done, err := receipts.Reconcile(r.Context(), client, semelsql.ReconcileOptions{})
		return sendJSON(w, map[string]any{"committed": done.Committed, "freed": done.Freed, "left": done.Left}, err)
	case r.Header.Get("X-Adapter") == "net-http":
		options := semelhttp.Options{Scope: "const:acme", Receipts: receipts, ErrorHandler: sendError}
		scripted.Must(semelhttp.New(client, options))(http.HandlerFunc(payUnderMiddleware)).ServeHTTP(w, r)
		return nil
	}

	answer, err := receipts.Once(r.Context(), client, describe(r), func(ctx context.Context, attempt *semel.Attempt, tx semelsql.Tx) (*semelv1.Response, error) {
		return pay(ctx, r.Header, attempt, tx)
	})
	if err == nil {
		w.Header().Set("X-Outcome", strconv.Itoa(int(answer.Outcome)))
		send(w, answer.Response)
	}
	return err
}

func describe(r *http.Request) *semelv1.ReserveRequest {
	body := &semelv1.Payload_Body{Body: scripted.Must(io.ReadAll(r.Body))}
	request := &semelv1.ReserveRequest{
		Key:     &semelv1.Key{Scope: "acme", Method: r.Method, Path: r.URL.Path},
		Payload: &semelv1.Payload{ContentType: r.Header.Get("Content-Type"), Content: body},
	}
	if r.Header.Get("X-Then") != "exempt" {
		request.Key.Value = r.Header.Get("Idempotency-Key")
	}
	if resource := r.Header.Get("X-Claim"); resource != "" {
		request.Claims = []*semelv1.Claim{{Quota: "payouts", Resource: resource}}
	}
	return request
}

func payUnderMiddleware(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	if response, err := pay(ctx, r.Header, semel.AttemptFrom(ctx), semelsql.TxFrom(ctx)); err != nil {
		sendError(w, r, err)
	} else if r.Header.Get("X-Then") == "fail-late" {
		w.WriteHeader(http.StatusNoContent)
		panic(http.ErrAbortHandler)
	} else {
		send(w, response)
	}
}

func pay(ctx context.Context, header http.Header, attempt *semel.Attempt, tx semelsql.Tx) (*semelv1.Response, error) {
	id, then := rand.Text(), header.Get("X-Then")
	insert := func() error {
		_, err := tx.ExecContext(ctx, "INSERT INTO payouts VALUES ($1, $2)", id, header.Get("Idempotency-Key"))
		return err
	}
	err := insert()
	if statement := header.Get("X-Sql"); err == nil && statement != "" {
		_, err = tx.ExecContext(ctx, statement)
	}
	if err != nil {
		return nil, err
	}

	response := &semelv1.Response{Status: 201, Headers: []*semelv1.Header{{Name: "x-payout", Value: id}}, Body: []byte(id)}
	switch then {
	case "repeat":
		err = insert()
	case "fail":
		err = errors.New("the test says to fail")
	case "decline":
		attempt.GiveBackClaims()
	case "refuse":
		response.Status = http.StatusTooManyRequests
	case "large":
		response.Body = []byte(id + strings.Repeat(" ", 2<<20-len(id)))
	}
	return response, err
}

func send(w http.ResponseWriter, response *semelv1.Response) {
	for _, header := range response.Headers {
		w.Header().Add(header.Name, header.Value)
	}
	w.WriteHeader(int(response.Status))
	_, _ = w.Write(response.Body)
}

func sendJSON(w http.ResponseWriter, value any, err error) error {
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(value)
}

func sendError(w http.ResponseWriter, _ *http.Request, err error) {
	http.Error(w, err.Error(), http.StatusInternalServerError)
}
