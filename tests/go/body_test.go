package tests

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"semel.invalid/semel/semelhttp"
	semelv1 "semel.invalid/semel/v1"
)

func post(handler http.Handler, body string) (status int) {
	request, response := httptest.NewRequest("POST", "/payouts", strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Idempotency-Key", payoutKey.Value)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	handler.ServeHTTP(response, request)
	return response.Code
}

func create(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }

// Every such request would look empty, so a key that is used for another amount would get a replay.
func TestABodyThatEarlierMiddlewareHasConsumedIsAnError(t *testing.T) {
	protected := protect(t, startLedger(t).connect(t), semelhttp.Options{}, create)
	for _, length := range []int64{int64(len("amount=1")), -1} {
		expect(t, post(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.ContentLength = length
			r.FormValue("csrf_token")
			protected.ServeHTTP(w, r)
		}), "amount=1"), http.StatusInternalServerError)
	}
}

func TestBodiesAreComparedWhenTheReserveFunctionGivesTheKey(t *testing.T) {
	protected := protect(t, startLedger(t).connect(t), semelhttp.Options{
		KeyHeader: "Not-Sent",
		Reserve:   func(_ *http.Request, reserve *semelv1.ReserveRequest) { reserve.Key.Value = "order-1" },
	}, create)
	expect(t, post(protected, "amount=1"), http.StatusCreated)
	expect(t, post(protected, "amount=999"), http.StatusConflict)
}
