// Package fit shapes a response so that the ledger never refuses its Commit.
package fit

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	semelv1 "semel.invalid/semel/v1"
)

// MaxBodyBytes is the largest body that any policy keeps.
const MaxBodyBytes = 1 << 20

// Response returns a copy without what the ledger would not keep or could not accept.
func Response(response *semelv1.Response) *semelv1.Response {
	fitted := &semelv1.Response{Status: response.GetStatus(), BodyOmitted: response.GetBodyOmitted()}
	if len(response.GetBody()) > MaxBodyBytes {
		fitted.BodyOmitted = true
	} else {
		fitted.Body = bytes.Clone(response.GetBody())
	}
	for _, header := range response.GetHeaders() {
		fitted.Headers = append(fitted.Headers, &semelv1.Header{Name: text(header.GetName()), Value: text(header.GetValue())})
	}
	if proto.Size(fitted) > 3*MaxBodyBytes {
		return &semelv1.Response{Status: fitted.Status, BodyOmitted: true}
	}
	return fitted
}

// A Go string can hold any bytes, but a protobuf string must be UTF-8.
func text(raw string) string {
	if utf8.ValidString(raw) {
		return raw
	}
	return Latin1(raw)
}

// Latin1 turns each byte into one character, which is how the ledger keeps an HTTP header's value.
func Latin1(raw string) string {
	var characters strings.Builder
	for _, b := range []byte(raw) {
		characters.WriteRune(rune(b))
	}
	return characters.String()
}
