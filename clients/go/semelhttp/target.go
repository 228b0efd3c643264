package semelhttp

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"semel.invalid/semel/internal/fit"
	"semel.invalid/semel/internal/refusal"
)

var (
	// To CGI and WSGI, any punctuation in a header's name is the same.
	methodOverride = regexp.MustCompile(`(?i)^x[\W_](http[\W_]method([\W_]override)?|method[\W_]override)$`)
	// Servlet containers drop ";parameters" before they resolve dots.
	dotSegmentOrNUL  = regexp.MustCompile(`[/\\]\.\.?($|[/\\;])|\x00`)
	normalisedBySome = regexp.MustCompile(`(?i)//|;|\\|%2f|%5c`)
	percentEscapes   = regexp.MustCompile(`(%[0-9A-Fa-f]{2})+`)
)

// sentURL returns the URL as the client sent it, whatever [http.StripPrefix] has done since. Otherwise
// two endpoints under different prefixes would be one to the ledger.
func sentURL(r *http.Request) *url.URL {
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return sent
	}
	return r.URL
}

// canonicalTarget returns the path in the gateway's one spelling, with its query as it came. It refuses
// a request that a handler might route otherwise than the policy does, since such a request could pass
// as exempt, slip a limit or run twice.
func canonicalTarget(r *http.Request, sent *url.URL, allowAmbiguous bool) (string, error) {
	if err := checkMethod(r, sent.RawQuery, allowAmbiguous); err != nil {
		return "", err
	}
	path := cmp.Or(sent.RawPath, sent.EscapedPath())
	switch {
	case !strings.HasPrefix(path, "/"):
		return "", refusal.Ambiguous("The path must start with a slash.")
	case dotSegmentOrNUL.MatchString(sent.Path):
		return "", refusal.Ambiguous("The path must not have a dot segment or a NUL.")
	case !allowAmbiguous && normalisedBySome.MatchString(path):
		return "", refusal.Ambiguous("The path must not have a doubled or encoded slash, a backslash or a semicolon.")
	}

	var target strings.Builder
	for segment := range strings.SplitSeq(path[1:], "/") {
		target.WriteByte('/')
		for _, b := range []byte(percentDecode(segment)) {
			if b > ' ' && b < 0x7f && strings.IndexByte("\"#%/<>?[\\]^`{|}", b) < 0 {
				target.WriteByte(b)
			} else {
				fmt.Fprintf(&target, "%%%02X", b)
			}
		}
	}
	if sent.RawQuery != "" {
		target.WriteString("?" + fit.Latin1(sent.RawQuery))
	}
	return target.String(), nil
}

func checkMethod(r *http.Request, query string, allowAmbiguous bool) error {
	overrides := map[string][]string{}
	for name, values := range r.Header {
		if methodOverride.MatchString(name) {
			overrides[name] = values
		}
	}
	if !allowAmbiguous {
		overrides["_method"] = queryValues(query, "_method")
	}
	for name, values := range overrides {
		for _, value := range values {
			if value != "" && !strings.EqualFold(value, r.Method) {
				return refusal.Ambiguous("Send the real method, in place of " + name + ".")
			}
		}
	}
	return nil
}

// queryValues reads a field as the gateway does. [url.ParseQuery] would drop a field that has a
// semicolon or a stray percent sign, and the request could then pass without its key.
func queryValues(query, wanted string) []string {
	var values []string
	for field := range strings.SplitSeq(strings.ReplaceAll(query, "+", " "), "&") {
		if name, value, _ := strings.Cut(field, "="); percentDecode(name) == wanted {
			values = append(values, percentDecode(value))
		}
	}
	return values
}

func percentDecode(text string) string {
	return percentEscapes.ReplaceAllStringFunc(text, func(escapes string) string {
		decoded, _ := url.PathUnescape(escapes)
		return decoded
	})
}
