package semelhttp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"semel.invalid/semel/internal/refusal"
)

var (
	// A Structured Field string has printable ASCII only, and escapes only quotes and backslashes.
	quotedString    = regexp.MustCompile(`^"([ !#-\[\]-~]|\\["\\])*"$`)
	unescapeQuoted  = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
	notAlphanumeric = regexp.MustCompile(`[^a-z0-9]`)
)

// facts are what sources read.
type facts struct {
	request        *http.Request
	query          string
	trustedProxies []netip.Prefix
	body           []byte
	// document is the JSON value with which the body starts, or nil. With hasMore, other text follows it.
	document json.RawMessage
	hasMore  bool
}

func firstValue(body []byte) (value json.RawMessage, hasMore bool) {
	body = bytes.Trim(bytes.TrimPrefix(body, []byte(byteOrderMark)), " \t\r\n")
	if json.Valid(body) {
		return body, false
	}
	hasMore = json.NewDecoder(bytes.NewReader(body)).Decode(&value) == nil
	return value, hasMore
}

// A source is one place where a key, a scope, an attribute or a cost may be found.
type source struct {
	read      func(*facts) (string, error)
	readsBody bool
}

// Of a list of sources, the first that is present and not empty wins.
type sources []source

func (list sources) find(f *facts) (string, error) {
	for _, source := range list {
		if value, err := source.read(f); value != "" || err != nil {
			return value, err
		}
	}
	return "", nil
}

func (list sources) readBody() bool {
	return slices.ContainsFunc(list, func(s source) bool { return s.readsBody })
}

func parseSources(written string, isKey bool) (sources, error) {
	var list sources
	for item := range strings.SplitSeq(written, ",") {
		kind, argument, _ := strings.Cut(strings.TrimSpace(item), ":")
		if isKey && (kind == "const" || kind == "address" || kind == "length") {
			return nil, fmt.Errorf("%s cannot be a key's source, as different requests would share the key", kind)
		}
		read := reader(kind, argument, isKey)
		if read == nil {
			return nil, fmt.Errorf("the source %q is none of header:NAME, cookie:NAME, query:NAME, "+
				"json:/POINTER, length:/POINTER, address and const:TEXT", item)
		}
		list = append(list, source{read, kind == "json" || kind == "length"})
	}
	return list, nil
}

// reader returns nil if the source is malformed.
func reader(kind, argument string, isKey bool) func(*facts) (string, error) {
	switch {
	case kind == "header" && headerName.MatchString(argument) && isKey:
		return func(f *facts) (string, error) { return headerKey(f.request, argument) }
	case kind == "header" && headerName.MatchString(argument):
		return func(f *facts) (string, error) { return headerValue(f.request, argument) }
	case kind == "cookie" && argument != "":
		return func(f *facts) (string, error) { return cookie(f.request, argument) }
	case kind == "query" && argument != "":
		return func(f *facts) (string, error) {
			return only(queryValues(f.query, argument), "the query field "+argument)
		}
	case kind == "json" && strings.HasPrefix(argument, "/"):
		return jsonReader(parsePointer(argument), jsonText)
	case kind == "length" && strings.HasPrefix(argument, "/"):
		return jsonReader(parsePointer(argument), jsonLength)
	case kind == "const" && argument != "":
		return func(*facts) (string, error) { return argument, nil }
	case kind == "address" && argument == "":
		return func(f *facts) (string, error) { return clientAddress(f.request, f.trustedProxies), nil }
	}
	return nil
}

func jsonReader(path pointer, toText func(json.RawMessage) string) func(*facts) (string, error) {
	return func(f *facts) (string, error) {
		if f.document != nil && readsOtherwise(f) {
			return "", refusal.Ambiguous("Send a JSON body as application/json, in UTF-8.")
		}
		value, err := path.find(f.document)
		// Such a body is not valid JSON, but a handler's json.Decoder would find the value all the same.
		if value != nil && f.hasMore {
			return "", refusal.Ambiguous("Send nothing after the body's JSON value.")
		}
		return toText(value), err
	}
}

// readsOtherwise reports whether a parser that obeys the Content-Type could find other values in this
// JSON. As a form, {"amount":1,"note":"&amount=999&"} has an amount of 999. In UTF-7, "+AGE-mount" is
// "amount", and parsers ignore any punctuation in that charset's name.
func readsOtherwise(f *facts) bool {
	letters := notAlphanumeric.ReplaceAllString(strings.ToLower(strings.Join(f.request.Header["Content-Type"], "")), "")
	isForm := strings.Contains(letters, "xwwwformurlencoded")
	return strings.Contains(letters, "utf7") || isForm && bytes.ContainsRune(f.body, '&')
}

// only returns the one value of something. Where values differ, the handler might believe another.
func only(values []string, what string) (string, error) {
	if len(values) == 0 {
		return "", nil
	}
	if slices.ContainsFunc(values, func(value string) bool { return value != values[0] }) {
		return "", refusal.Ambiguous("The request has different values for " + what + ".")
	}
	return values[0], nil
}

func headerValue(r *http.Request, name string) (string, error) {
	// The server moves this one header out of the map.
	if strings.EqualFold(name, "Host") {
		return r.Host, nil
	}
	return only(r.Header.Values(name), "the header "+name)
}

// headerKey reads a key that is bare, or is a quoted string as the IETF's Idempotency-Key draft has it.
func headerKey(r *http.Request, name string) (string, error) {
	var keys []string
	for _, key := range r.Header.Values(name) {
		if quotedString.MatchString(key) {
			key = unescapeQuoted.Replace(key[1 : len(key)-1])
		} else if strings.HasPrefix(key, `"`) {
			return "", refusal.KeyInvalid("The header " + name + " is not one quoted string of ASCII.")
		}
		keys = append(keys, key)
	}
	if key, err := only(keys, name); err == nil {
		return key, nil
	}
	return "", refusal.KeyInvalid("The header " + name + " has two different keys.")
}

func cookie(r *http.Request, wanted string) (string, error) {
	var values []string
	for pair := range strings.SplitSeq(strings.Join(r.Header["Cookie"], ";"), ";") {
		if name, value, ok := strings.Cut(pair, "="); ok && strings.Trim(name, " \t") == wanted {
			if value = strings.Trim(value, " \t"); len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"' {
				value = value[1 : len(value)-1]
			}
			values = append(values, value)
		}
	}
	return only(values, "the cookie "+wanted)
}
