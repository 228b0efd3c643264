package semelhttp

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"semel.invalid/semel"
	"semel.invalid/semel/internal/edge"
	"semel.invalid/semel/internal/fit"
	semelv1 "semel.invalid/semel/v1"
)

// A capture holds the handler's response back until the ledger knows how the attempt ended, so that a
// retry finds the key settled. It has no Unwrap and no Hijack, which would let a response go unseen.
type capture struct {
	relay *relay
	run   *run
	// before has the headers that earlier middleware had set.
	before http.Header
	// With waitsForCosts, a response that is too large to keep is committed only when the handler has
	// ended, since a stream's cost is known last.
	waitsForCosts bool
	// noticeHangUp lets the handler see that its client has gone.
	noticeHangUp func()

	// These three are set by WriteHeader. failure is nil if the response is to be committed.
	status  int
	head    http.Header
	failure error

	body                  []byte
	room                  room
	isDelivered, hasEnded bool
	// discarded is the reason why the response must not be sent, if there is one.
	discarded error
}

func (c *capture) Header() http.Header { return c.relay.Header() }

// WriteHeader drops an informational status, as a replay could not have it.
func (c *capture) WriteHeader(status int) {
	if c.status == 0 && status >= 200 {
		e := c.relay.exchange
		e.takeCosts(c.relay.attempt)
		c.status, c.head = status, c.Header().Clone()
		c.failure = e.endings.failure(c.relay.attempt, status, c.head)
	}
}

func (c *capture) Write(part []byte) (int, error) {
	c.WriteHeader(http.StatusOK)
	size := len(c.body) + len(part)
	switch length := c.announcedLength(); {
	case c.discarded != nil:
		return 0, c.discarded
	case c.isDelivered:
		return c.relay.Write(part)
	case len(part) > 0 && !mayHaveBody(c.status):
		return 0, http.ErrBodyNotAllowed
	case length >= 0 && size > length:
		return 0, http.ErrContentLength
	case size <= partBytes || size <= fit.MaxBodyBytes && c.room.grow(len(part)):
		c.body = append(c.body, part...)
		return len(part), nil
	}

	// The response is too large to keep, so the rest of it streams.
	if !c.waitsForCosts || c.failure != nil {
		c.end(c.kept(false), c.failure)
	}
	c.deliver()
	return c.Write(part)
}

func (c *capture) Flush() { _ = c.FlushError() }

// FlushError sends nothing of a response that is being held back, unless that response is whole.
func (c *capture) FlushError() error {
	c.WriteHeader(http.StatusOK)
	if !c.isDelivered && !c.hasEnded && c.isWhole() {
		c.end(c.kept(true), c.failure)
		c.deliver()
	}
	if c.isDelivered {
		return c.relay.FlushError()
	}
	return c.discarded
}

// These two let a handler lengthen the server's timeouts through an [http.ResponseController].

func (c *capture) SetReadDeadline(t time.Time) error { return c.relay.controller().SetReadDeadline(t) }
func (c *capture) SetWriteDeadline(t time.Time) error {
	return c.relay.controller().SetWriteDeadline(t)
}

// finish is called when the handler has returned or panicked.
func (c *capture) finish(hasReturned bool) {
	e := c.relay.exchange
	// Handlers often just return when their hold is lost, which must not be committed as an empty 200.
	hasGivenUp := hasReturned && c.status == 0 && c.relay.attempt.IsLost()
	if hasReturned {
		c.WriteHeader(http.StatusOK)
	}
	e.takeCosts(c.relay.attempt)
	switch {
	case c.hasEnded:
	case c.isDelivered:
		c.end(c.kept(false), nil)
	case hasGivenUp:
		c.end(nil, semel.ErrHoldLost)
		c.discarded = semel.ErrHoldLost
	case !hasReturned && (!c.isWhole() || e.Receipts != nil):
		// A receipt's transaction may be half done even if the response is whole. Whoever recovers from the
		// panic can still send an answer of their own.
		c.end(nil, edge.Because("panic"))
		replace(c.Header(), c.before)
		return
	case c.failure == nil && c.announcedLength() >= 0 && !c.isWhole():
		c.end(nil, edge.Because("response cut short"))
		c.deliver()
	default:
		c.end(c.kept(true), c.failure)
		c.deliver()
	}

	if c.discarded != nil {
		replace(c.Header(), c.before)
		e.fail(c.discarded)
	} else if !hasReturned {
		// The server is about to drop the connection, with whatever is in its buffer.
		c.relay.Flush()
	}
}

func (c *capture) end(response *semelv1.Response, failure error) {
	c.hasEnded = true
	c.discarded = c.run.end(response, failure)
	c.room.giveBack()
	c.relay.exchange.upload.room.giveBack()
}

func (c *capture) deliver() {
	if c.discarded != nil {
		return
	}
	c.isDelivered = true
	c.room.giveBack()
	c.noticeHangUp()

	// Whatever the handler has set since its WriteHeader can only be a trailer.
	later := c.Header().Clone()
	replace(c.Header(), c.head.Clone())
	c.relay.WriteHeader(c.status)
	if len(c.body) > 0 {
		// If the client has gone, the handler's next write says so.
		_, _ = c.relay.Write(c.body)
	}
	for _, name := range split(c.head["Trailer"]) {
		name = http.CanonicalHeaderKey(name)
		c.Header()[name] = later[name]
	}
	for name, values := range later {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			c.Header()[name] = values
		}
	}
	c.body = nil
}

// kept returns the response that is to be committed. It has no header that is still as earlier
// middleware set it, since that middleware runs again for a replay.
func (c *capture) kept(withBody bool) *semelv1.Response {
	header := c.head.Clone()
	if _, isStated := header["Content-Type"]; !isStated && len(c.body) > 0 && header["Content-Encoding"] == nil {
		// The server makes the same guess for the first response.
		header.Set("Content-Type", http.DetectContentType(c.body))
	}
	maps.DeleteFunc(header, func(name string, values []string) bool { return slices.Equal(values, c.before[name]) })
	response := &semelv1.Response{Status: uint32(c.status), Headers: toKept(replayable(header)), BodyOmitted: !withBody}
	if withBody {
		response.Body = c.body
	}
	return response
}

// isWhole reports whether the head promises no more of the body than has been written.
func (c *capture) isWhole() bool {
	isHead := c.relay.exchange.request.Method == http.MethodHead
	return c.status != 0 && (isHead || !mayHaveBody(c.status) || len(c.body) == c.announcedLength())
}

func (c *capture) announcedLength() int {
	if length, err := strconv.Atoi(c.head.Get("Content-Length")); err == nil {
		return length
	}
	return -1
}
