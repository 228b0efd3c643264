// Package refusal has the answers that the middleware and receipts give by themselves. The policy's
// refusals come ready-made from the ledger.
package refusal

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	semelv1 "semel.invalid/semel/v1"
)

// A Refusal is an error that the end user is told of.
type Refusal struct {
	Status        int
	Code, Message string
}

func (r *Refusal) Error() string { return r.Message }

const sendAgain = "This request was not run. Send it again shortly, with the same key."

// These refusals always have the same message.
var (
	NoScope           = &Refusal{401, "unauthenticated", "The request has no credential."}
	ClientTimeout     = &Refusal{408, "request_timeout", "The request's body did not arrive in time."}
	Conflict          = &Refusal{409, "idempotency_conflict", "This idempotency key was used with a different request."}
	Unresolved        = &Refusal{409, "idempotency_unresolved", "A request with this idempotency key was interrupted and may have taken effect."}
	NotReplayable     = &Refusal{410, "idempotency_response_not_kept", "The request with this idempotency key is done, but its response was not kept."}
	LedgerUnavailable = &Refusal{503, "ledger_unavailable", sendAgain}
	Overloaded        = &Refusal{503, "gateway_overloaded", sendAgain}
)

// Ambiguous refuses a request that the handler and the ledger might read differently.
func Ambiguous(message string) error { return &Refusal{400, "ambiguous_request", message} }

// KeyInvalid refuses a key that cannot be read as one key.
func KeyInvalid(message string) error { return &Refusal{400, "idempotency_key_invalid", message} }

// BadRequest refuses a request that is malformed in any other way.
func BadRequest(message string) error { return &Refusal{400, "bad_request", message} }

// BodyTooLarge refuses a body that is over the limit.
func BodyTooLarge(limit int) error {
	return &Refusal{413, "body_too_large", fmt.Sprintf("The request's body is over the limit of %d bytes.", limit)}
}

// A Wording says how refusals are written. Its zero value is the default.
type Wording struct {
	AsProblem                bool
	ProblemType, RetryHeader string
}

// Render returns the refusal as an HTTP response.
func (w Wording) Render(r *Refusal) *semelv1.Response {
	response := &semelv1.Response{Status: uint32(r.Status)}
	add := func(name, value string) {
		response.Headers = append(response.Headers, &semelv1.Header{Name: name, Value: value})
	}

	type members = map[string]any
	contentType, content := "application/json", members{"error": members{"code": r.Code, "message": r.Message}}
	if w.AsProblem {
		contentType, content = "application/problem+json", members{
			"type":   cmp.Or(w.ProblemType, "about:blank"),
			"title":  http.StatusText(r.Status),
			"status": r.Status,
			"detail": r.Message,
			"code":   r.Code,
		}
	}
	add("content-type", contentType)
	// Strings and numbers always have a JSON form.
	response.Body, _ = json.Marshal(content)

	switch r.Status {
	case http.StatusUnauthorized:
		add("www-authenticate", `Bearer realm="api"`)
	case http.StatusServiceUnavailable:
		add("retry-after", "1")
	}
	if w.RetryHeader != "" {
		mayHelp := r.Status == http.StatusRequestTimeout || r.Status == http.StatusServiceUnavailable
		add(w.RetryHeader, strconv.FormatBool(mayHelp))
	}
	return response
}
