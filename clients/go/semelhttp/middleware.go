// Package semelhttp protects net/http handlers. Its middleware makes one Reserve for each request, runs
// the handler once, and replays the handler's response to retries.
//
// It follows the rules of Semel's gateway. A handler finds its attempt with [semel.AttemptFrom].
package semelhttp

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"semel.invalid/semel"
	"semel.invalid/semel/internal/refusal"
	"semel.invalid/semel/semelsql"
	semelv1 "semel.invalid/semel/v1"
)

// Options have the names and defaults of the gateway's flags, and take the same text. A source is text
// such as "header:X-Api-Key,json:/shop". Only Scope or ScopeFunc is required.
type Options struct {
	// Scope has the sources that say whose key it is. A request without a scope gets 401.
	Scope string
	// ScopeFunc takes the place of Scope. Have it return the id of the account that has signed in.
	ScopeFunc func(*http.Request) string
	// Attributes has the sources of each value that limits and ceilings count by or test.
	Attributes map[string]string
	// Costs has the sources of each estimated cost.
	Costs map[string]string
	// Reserve may add attributes, costs, claims or labels to a request's Reserve, or change its
	// other settings. The two maps are not nil. Neither this nor ScopeFunc may read the request's body.
	Reserve func(*http.Request, *semelv1.ReserveRequest)

	Namespace string
	// Key has the key's sources, such as "json:/id", in place of KeyHeader.
	Key string
	// KeyHeader is "Idempotency-Key" by default.
	KeyHeader string
	// TrustedProxies are the networks whose X-Forwarded-For the source "address" believes.
	TrustedProxies      []string
	AllowAmbiguousPaths bool

	// FreeStatuses and AbandonStatuses list statuses such as "429" or "5xx". A nil list means the
	// default, and an empty one means no status.
	FreeStatuses, AbandonStatuses []string
	// PassWhenDown lists the methods that pass, without a key and without limits, while the ledger
	// is down.
	PassWhenDown []string
	// CORSOrigins lists the origins, or "*", whose pages may read refusals and replays.
	CORSOrigins []string
	// ErrorFormat is "envelope" or "problem".
	ErrorFormat string
	ProblemType string
	// RetryHeader names a header that says, on the middleware's own refusals, whether a retry can help.
	RetryHeader string

	// MaxBodyBytes is 10 MiB by default.
	MaxBodyBytes int
	// MaxBufferedBytes is the most memory for bodies: 256 MiB, or twice MaxBodyBytes if that is more.
	MaxBufferedBytes int
	// ClientTimeout is how long a client may take to send a buffered body, or to read a large replay.
	// The default is 75 seconds.
	ClientTimeout time.Duration
	// Decoders read further content codings, such as "br", for a retry that does not accept its
	// replay's coding. The middleware reads gzip and deflate by itself.
	Decoders map[string]Decoder

	// Receipts runs each attempt in a transaction that writes a receipt. The handler finds the
	// transaction with [semelsql.TxFrom].
	Receipts *semelsql.Receipts
	// ErrorHandler answers a request whose receipt's transaction has failed, whose body earlier code has
	// consumed, or whose handler gave up without an answer when its hold was lost. By default the error is
	// logged, and the client gets 500.
	ErrorHandler func(http.ResponseWriter, *http.Request, error)
}

// A Decoder decompresses a body. The reader that it returns is closed if it is an [io.Closer].
type Decoder func(io.Reader) (io.Reader, error)

type middleware struct {
	Options
	client            *semel.Client
	key, scope        sources
	attributes, costs map[string]sources
	readsBody         bool
	trustedProxies    []netip.Prefix
	endings           endings
	cors              cors
	wording           refusal.Wording
	// The budgets are apart, so that no client can take the room that finished work needs.
	clientBudget, responseBudget *budget
}

// New returns a function that wraps a handler, or a whole mux, in the middleware.
func New(client *semel.Client, options Options) (func(http.Handler) http.Handler, error) {
	m := &middleware{Options: options, client: client}
	if err := errors.Join(m.parseSources(), m.parseAnswers(), m.parseLimits()); err != nil {
		return nil, fmt.Errorf("semelhttp: %w", err)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			(&exchange{middleware: m, next: next, writer: w, request: r}).serve()
		})
	}, nil
}

func (m *middleware) parseSources() error {
	if (m.Scope == "") == (m.ScopeFunc == nil) {
		return errors.New("give either Scope or ScopeFunc")
	}
	if m.Key != "" && m.KeyHeader != "" {
		return errors.New("give Key or KeyHeader, not both")
	}

	var mistakes []error
	parse := func(written string, isKey bool) sources {
		list, err := parseSources(written, isKey)
		mistakes, m.readsBody = append(mistakes, err), m.readsBody || list.readBody()
		return list
	}
	m.key = parse(cmp.Or(m.Key, "header:"+cmp.Or(m.KeyHeader, "Idempotency-Key")), true)
	if m.Scope != "" {
		m.scope = parse(m.Scope, false)
	}
	m.attributes, m.costs = map[string]sources{}, map[string]sources{}
	for name, written := range m.Attributes {
		m.attributes[name] = parse(written, false)
	}
	for name, written := range m.Costs {
		if !costName.MatchString(name) {
			mistakes = append(mistakes, fmt.Errorf("the cost's name %q must be 1 to 64 letters, digits, _, . or -", name))
		}
		m.costs[name] = parse(written, false)
	}
	for _, written := range split(m.TrustedProxies) {
		network, err := parseNetwork(written)
		mistakes, m.trustedProxies = append(mistakes, err), append(m.trustedProxies, network)
	}
	return errors.Join(mistakes...)
}

func (m *middleware) parseAnswers() (err error) {
	if m.ErrorFormat != "" && m.ErrorFormat != "envelope" && m.ErrorFormat != "problem" {
		return fmt.Errorf(`ErrorFormat is "envelope" or "problem", not %q`, m.ErrorFormat)
	}
	if m.RetryHeader != "" && !headerName.MatchString(m.RetryHeader) {
		return fmt.Errorf("%q is no header name", m.RetryHeader)
	}
	m.wording = refusal.Wording{AsProblem: m.ErrorFormat == "problem", ProblemType: m.ProblemType, RetryHeader: m.RetryHeader}
	m.PassWhenDown = split([]string{strings.ToUpper(strings.Join(m.PassWhenDown, ","))})
	if m.cors, err = parseCORS(m.CORSOrigins); err != nil {
		return err
	}
	m.endings, err = parseEndings(m.FreeStatuses, m.AbandonStatuses)
	return err
}

func (m *middleware) parseLimits() error {
	m.MaxBodyBytes = cmp.Or(m.MaxBodyBytes, 10<<20)
	m.ClientTimeout = cmp.Or(m.ClientTimeout, 75*time.Second)
	if m.MaxBodyBytes < 0 || m.ClientTimeout < 0 {
		return errors.New("MaxBodyBytes and ClientTimeout cannot be negative")
	}
	least := max(2*m.MaxBodyBytes, 4<<20)
	buffered := cmp.Or(m.MaxBufferedBytes, max(256<<20, least))
	if buffered < least {
		return fmt.Errorf("MaxBufferedBytes must be at least %d", least)
	}
	m.clientBudget, m.responseBudget = newBudget(buffered/2), newBudget(buffered/2)
	return nil
}
