package semelhttp

import (
	"bufio"
	"net"
	"net/http"

	"semel.invalid/semel"
)

// A relay passes the handler's response straight on. It only takes Semel's own headers out, and puts
// the ledger's in.
type relay struct {
	exchange *exchange
	// attempt is nil if the ledger has not heard of the request.
	attempt     *semel.Attempt
	added       http.Header
	hasSentHead bool
}

func (e *exchange) newRelay(attempt *semel.Attempt) *relay {
	added := http.Header{}
	if attempt != nil {
		added = fromKept(attempt.Headers())
	}
	e.cors.expose(e.request, added)
	return &relay{exchange: e, attempt: attempt, added: added}
}

func (r *relay) Header() http.Header { return r.exchange.writer.Header() }

func (r *relay) WriteHeader(status int) {
	if !r.hasSentHead {
		r.exchange.takeCosts(r.attempt)
		header := r.Header()
		header.Del(noEffectHeader)
		unannounceCosts(header)
		if r.hasSentHead = status >= 200 || status == http.StatusSwitchingProtocols; r.hasSentHead {
			addAll(header, r.added)
		}
	}
	r.exchange.writer.WriteHeader(status)
}

func (r *relay) ensureHead() {
	if !r.hasSentHead {
		r.WriteHeader(http.StatusOK)
	}
}

func (r *relay) Write(part []byte) (int, error) {
	r.ensureHead()
	return r.exchange.writer.Write(part)
}

func (r *relay) Flush() { _ = r.FlushError() }

func (r *relay) FlushError() error {
	r.ensureHead()
	return r.controller().Flush()
}

// Hijack is a method of its own because WebSocket libraries look for it, and not for Unwrap.
func (r *relay) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	connection, buffers, err := r.controller().Hijack()
	r.hasSentHead = r.hasSentHead || err == nil
	return connection, buffers, err
}

func (r *relay) Unwrap() http.ResponseWriter { return r.exchange.writer }

func (r *relay) controller() *http.ResponseController {
	return http.NewResponseController(r.exchange.writer)
}
