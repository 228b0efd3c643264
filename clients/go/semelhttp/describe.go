package semelhttp

import (
	"unicode/utf8"

	"semel.invalid/semel/internal/edge"
	"semel.invalid/semel/internal/fit"
	"semel.invalid/semel/internal/refusal"
	semelv1 "semel.invalid/semel/v1"
)

// This stands in for the key of a body that is over the limit. No policy accepts it, so the request
// passes only on an exempt route, where no key is looked at. Sending no key would also let the request
// pass where keys are optional.
const unacceptableKey = "body\x01too large"

// describe returns what the ledger is told of the request. The ledger hears nothing of a preflight, for
// which the Reserve is nil.
func (e *exchange) describe() (*semelv1.ReserveRequest, error) {
	sent := sentURL(e.request)
	target, err := canonicalTarget(e.request, sent, e.AllowAmbiguousPaths)
	if err != nil || isPreflight(e.request) {
		return nil, err
	}
	found := &facts{request: e.request, query: sent.RawQuery, trustedProxies: e.trustedProxies}
	if e.readsBody {
		body, err := e.jsonBody()
		if err != nil {
			return nil, err
		}
		found.body = body
		found.document, found.hasMore = firstValue(body)
	}

	reserve := &semelv1.ReserveRequest{Key: &semelv1.Key{Namespace: e.Namespace, Method: e.request.Method, Path: target}}
	if err := e.findKey(found, reserve.Key); err != nil {
		return nil, err
	}
	if reserve.Attributes, err = findAll(found, e.attributes); err != nil {
		return nil, err
	}
	if reserve.Costs, err = e.findEstimates(found); err != nil {
		return nil, err
	}
	if err := e.addPayload(reserve); err != nil {
		return nil, err
	}
	if e.Reserve != nil {
		e.Reserve(e.request, reserve)
		// The function may have given the request its key.
		if err := e.addPayload(reserve); err != nil {
			return nil, err
		}
	}
	edge.FitValues(reserve)
	return reserve, nil
}

func (e *exchange) findKey(found *facts, key *semelv1.Key) (err error) {
	if key.Value, err = e.key.find(found); err != nil {
		return err
	}
	if !utf8.ValidString(key.Value) {
		return refusal.KeyInvalid("The key is not UTF-8.")
	}
	if e.ScopeFunc != nil {
		key.Scope = e.ScopeFunc(e.request)
	} else if key.Scope, err = e.scope.find(found); err != nil {
		return err
	}
	if key.Scope == "" {
		return refusal.NoScope
	}
	return nil
}

func findAll(found *facts, byName map[string]sources) (map[string]string, error) {
	values := map[string]string{}
	for name, list := range byName {
		if value, err := list.find(found); err != nil {
			return nil, err
		} else if value != "" {
			values[name] = value
		}
	}
	return values, nil
}

func (e *exchange) findEstimates(found *facts) (map[string]uint64, error) {
	written, err := findAll(found, e.costs)
	estimates := map[string]uint64{}
	for name, text := range written {
		var isAmount bool
		if estimates[name], isAmount = parseAmount(text); !isAmount {
			return nil, refusal.BadRequest("The estimate of " + name + " must be a whole number of at most 15 digits.")
		}
	}
	return estimates, err
}

// addPayload does nothing to a Reserve that has no key, or has a payload already.
func (e *exchange) addPayload(reserve *semelv1.ReserveRequest) error {
	if reserve.Key.Value == "" || reserve.Payload != nil {
		return nil
	}
	body, fits, err := e.wholeBody()
	if err != nil || !fits {
		reserve.Key.Value = unacceptableKey
		return err
	}
	contentType, err := headerValue(e.request, "Content-Type")
	reserve.Payload = &semelv1.Payload{ContentType: fit.Latin1(contentType), Content: &semelv1.Payload_Body{Body: body}}
	return err
}
