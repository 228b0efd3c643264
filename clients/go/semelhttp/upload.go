package semelhttp

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"

	"semel.invalid/semel/internal/refusal"
)

// A body that is still blank after this much is taken for JSON.
const maxLeadingBytes = 1024

var errConsumed = errors.New("semelhttp: earlier code has consumed the request's body, so its retries cannot be compared")

// An upload is as much of a request's body as the middleware needed to read.
type upload struct {
	read     []byte
	hasEnded bool
	room     room
}

// wholeBody returns false for a body that is over the limit.
func (e *exchange) wholeBody() (body []byte, fits bool, err error) {
	err = e.readUntil(func() bool { return len(e.upload.read) > e.MaxBodyBytes })
	return e.upload.read, len(e.upload.read) <= e.MaxBodyBytes, err
}

// jsonBody returns nil for a body that has nothing to point at, which is then left to stream. The
// Content-Type is not asked, as many handlers parse a body whatever it says.
func (e *exchange) jsonBody() ([]byte, error) {
	start := func() []byte {
		if bytes.HasPrefix([]byte(byteOrderMark), e.upload.read) {
			return nil
		}
		return bytes.TrimLeft(bytes.TrimPrefix(e.upload.read, []byte(byteOrderMark)), " \t\r\n")
	}
	if err := e.readUntil(func() bool { return len(start()) > 0 || len(e.upload.read) >= maxLeadingBytes }); err != nil {
		return nil, err
	}
	if start := start(); len(start) > 0 && start[0] != '{' && start[0] != '[' {
		return nil, nil
	}
	body, fits, err := e.wholeBody()
	if err == nil && !fits {
		err = refusal.BodyTooLarge(e.MaxBodyBytes)
	}
	return body, err
}

func (e *exchange) readUntil(isEnough func() bool) error {
	u := &e.upload
	if e.request.Body == nil || e.request.Body == http.NoBody {
		return e.checkEmpty()
	}
	return u.room.transfer(e.ClientTimeout, http.NewResponseController(e.writer).SetReadDeadline, func() error {
		for !u.hasEnded && !isEnough() {
			before := len(u.read)
			u.read = slices.Grow(u.read, 512)
			count, err := e.request.Body.Read(u.read[before:min(cap(u.read), before+partBytes)])
			u.read, u.hasEnded = u.read[:before+count], err == io.EOF
			// The part that passes the limit is the last, and needs no room for its excess.
			if !u.room.grow(max(min(count, e.MaxBodyBytes-before), 0)) {
				return refusal.Overloaded
			}
			if err != nil && err != io.EOF {
				return explainRead(err)
			}
		}
		if len(u.read) == 0 {
			return e.checkEmpty()
		}
		return nil
	})
}

// checkEmpty fails if a body that has given no bytes was not sent empty. One call of FormValue is enough
// to use a form up, and every request would then look alike.
func (e *exchange) checkEmpty() error {
	if r := e.request; r.ContentLength > 0 || len(r.PostForm) > 0 || r.MultipartForm != nil {
		return errConsumed
	}
	return nil
}

func explainRead(err error) error {
	if errors.Is(err, http.ErrBodyReadAfterClose) {
		return errConsumed
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refusal.BodyTooLarge(int(tooLarge.Limit))
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return refusal.ClientTimeout
	}
	return refusal.BadRequest("The request's body broke off.")
}

// bodyAgain gives the handler what was read here, and then the rest.
func (e *exchange) bodyAgain() io.ReadCloser {
	if len(e.upload.read) == 0 {
		return e.request.Body
	}
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(e.upload.read), e.request.Body), e.request.Body}
}
