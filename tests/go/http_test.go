package tests

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"semel.invalid/semel"
	"semel.invalid/semel/semelhttp"
	semelv1 "semel.invalid/semel/v1"
)

var payoutKey = &semelv1.Key{Scope: "shop", Value: "payout-1"}

func protect(t *testing.T, client *semel.Client, options semelhttp.Options, handler http.HandlerFunc) http.Handler {
	options.ScopeFunc = func(*http.Request) string { return payoutKey.Scope }
	wrap, err := semelhttp.New(client, options)
	check(t, err)
	return wrap(handler)
}

// fetch sends one request through a real server. It returns as much of the body as arrived.
func fetch(t *testing.T, handler http.Handler, method, path string) (*http.Response, string) {
	server := httptest.NewServer(handler)
	defer server.Close()
	request, err := http.NewRequest(method, server.URL+path, nil)
	check(t, err)
	request.Header.Set("Idempotency-Key", payoutKey.Value)
	response, err := server.Client().Do(request)
	check(t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response, string(body)
}

func TestAReplayHasFreshHeadersFromEarlierMiddleware(t *testing.T) {
	protected := protect(t, startLedger(t).connect(t), semelhttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "private")
		_, _ = io.WriteString(w, "<html>paid")
	})
	api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Request-Id", rand.Text())
		w.Header().Set("Cache-Control", "no-store")
		protected.ServeHTTP(w, r)
	})
	first, _ := fetch(t, api, "POST", "/payouts")
	replay, _ := fetch(t, api, "POST", "/payouts")
	expect(t, replay.Header.Get("Idempotent-Replayed"), "true")
	expect(t, replay.Header.Get("Request-Id") == first.Header.Get("Request-Id"), false)
	expect(t, strings.Join(replay.Header["Cache-Control"], ","), "private")
	expect(t, replay.Header.Get("Content-Type"), first.Header.Get("Content-Type"))
}

func TestEarlierMiddlewareCanAnswerForAHandlerThatPanics(t *testing.T) {
	client := startLedger(t).connect(t)
	protected := protect(t, client, semelhttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/payouts/1")
		_, _ = io.WriteString(w, "half of")
		panic("a bug")
	})
	response, body := fetch(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { http.Error(w, recover().(string), http.StatusInternalServerError) }()
		protected.ServeHTTP(w, r)
	}), "POST", "/payouts")
	expect(t, body, "a bug\n")
	expect(t, response.Header.Get("Location"), "")
	expectRecord(t, client, payoutKey, abandoned, "panic")
}

func TestAResponseShorterThanItsLengthIsNotCommitted(t *testing.T) {
	client := startLedger(t).connect(t)
	fetch(t, protect(t, client, semelhttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		_, _ = io.WriteString(w, "half of")
	}), "POST", "/payouts")
	expectRecord(t, client, payoutKey, abandoned, "response cut short")
}

func holdBriefly(_ *http.Request, reserve *semelv1.ReserveRequest) {
	reserve.Hold = durationpb.New(2 * time.Second)
}

// The ledger would still accept a Commit here, since nobody has taken the key over.
func TestAHandlerThatGivesUpOnALapsedHoldIsNotCommitted(t *testing.T) {
	ledger := startLedger(t)
	client := ledger.connect(t)
	response, _ := fetch(t, protect(t, client, semelhttp.Options{Reserve: holdBriefly}, func(_ http.ResponseWriter, r *http.Request) {
		expect(t, ledger.Signal(syscall.SIGSTOP), nil)
		<-r.Context().Done()
		expect(t, ledger.Signal(syscall.SIGCONT), nil)
	}), "POST", "/payouts")
	expect(t, response.StatusCode, http.StatusInternalServerError)
	check(t, client.Close())
	expectRecord(t, ledger.connect(t), payoutKey, abandoned, "hold lost")
}

func TestAHandlerThatAsksWhetherItsHoldIsLostAndReturnsIsNoSuccess(t *testing.T) {
	client := startLedger(t).connect(t)
	response, _ := fetch(t, protect(t, client, semelhttp.Options{}, func(_ http.ResponseWriter, r *http.Request) {
		attempt := semel.AttemptFrom(r.Context())
		release(t, client, attempt)
		expectErrors(t, attempt.Checkpoint(r.Context(), 1, nil), semel.ErrHoldLost)
		expect(t, attempt.IsLost(), true)
	}), "POST", "/payouts")
	expect(t, response.StatusCode, http.StatusInternalServerError)
}

func TestALostHoldCancelsTheHandler(t *testing.T) {
	client := startLedger(t).connect(t)
	_, body := fetch(t, protect(t, client, semelhttp.Options{Reserve: holdBriefly}, func(w http.ResponseWriter, r *http.Request) {
		release(t, client, semel.AttemptFrom(r.Context()))
		<-r.Context().Done()
		_, _ = io.WriteString(w, context.Cause(r.Context()).Error())
	}), "POST", "/payouts")
	expect(t, body, semel.ErrHoldLost.Error())
}

func TestEndpointsStayApartUnderStripPrefix(t *testing.T) {
	protected := protect(t, startLedger(t).connect(t), semelhttp.Options{}, func(http.ResponseWriter, *http.Request) {})
	for _, prefix := range []string{"/v1", "/v2"} {
		response, _ := fetch(t, http.StripPrefix(prefix, protected), "POST", prefix+"/payouts")
		expect(t, response.StatusCode, http.StatusOK)
		expect(t, response.Header.Get("Idempotent-Replayed"), "")
	}
}

func TestTrailersPassExceptForTheCost(t *testing.T) {
	protected := protect(t, startLedger(t).connect(t), semelhttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "Checksum, Semel-Cost")
		_, _ = io.WriteString(w, "paid")
		w.Header().Set("Checksum", "7")
		w.Header().Set("Semel-Cost", "tokens=5")
	})
	for _, method := range []string{"POST", "GET"} {
		response, _ := fetch(t, protected, method, "/payouts")
		expect(t, len(response.Trailer), 1)
		expect(t, response.Trailer.Get("Checksum"), "7")
	}
}

func TestOnlyAnExemptHandlerCanTakeOverItsConnection(t *testing.T) {
	protected := protect(t, startLedger(t).connect(t), semelhttp.Options{}, func(w http.ResponseWriter, _ *http.Request) {
		connection, _, err := http.NewResponseController(w).Hijack()
		if errors.Is(err, http.ErrNotSupported) {
			_, _ = io.WriteString(w, "refused")
			return
		}
		defer connection.Close()
		_, _ = io.WriteString(connection, "HTTP/1.0 200 OK\r\n\r\nhijacked")
	})
	for method, expected := range map[string]string{"GET": "hijacked", "POST": "refused"} {
		_, body := fetch(t, protected, method, "/socket")
		expect(t, body, expected)
	}
}

func TestAMistakenOptionOfTheMiddlewareIsNamed(t *testing.T) {
	const scope = "header:X-Api-Key"
	for named, options := range map[string]semelhttp.Options{
		"ScopeFunc":        {},
		"json:shop":        {Scope: "json:shop"},
		"address":          {Scope: scope, Key: "address"},
		"KeyHeader":        {Scope: scope, Key: "json:/id", KeyHeader: "Id"},
		"two words":        {Scope: scope, Costs: map[string]string{"two words": "const:1"}},
		"10.0.0/8":         {Scope: scope, TrustedProxies: []string{"10.0.0/8"}},
		"2xx":              {Scope: scope, FreeStatuses: []string{"2xx"}},
		"shop.example/":    {Scope: scope, CORSOrigins: []string{"https://shop.example/"}},
		"xml":              {Scope: scope, ErrorFormat: "xml"},
		"MaxBufferedBytes": {Scope: scope, MaxBufferedBytes: 1},
	} {
		if _, err := semelhttp.New(nil, options); err == nil || !strings.Contains(err.Error(), named) {
			t.Errorf("the error %q does not name %s", err, named)
		}
	}
}
