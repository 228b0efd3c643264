package semelhttp

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

const (
	allowOrigin      = "Access-Control-Allow-Origin"
	allowCredentials = "Access-Control-Allow-Credentials"
)

var originPattern = regexp.MustCompile(`^(\*|[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+)$`)

// Nothing checks a preflight, so a request with a body is never taken for one.
func isPreflight(r *http.Request) bool {
	isAsking := r.Header["Origin"] != nil && r.Header["Access-Control-Request-Method"] != nil
	return r.Method == http.MethodOptions && isAsking && r.ContentLength == 0
}

// cors lists the origins whose pages may read the answers that the handler never sees.
type cors []string

func parseCORS(written []string) (cors, error) {
	origins := split([]string{strings.ToLower(strings.Join(written, ","))})
	for _, origin := range origins {
		if !originPattern.MatchString(origin) {
			return nil, fmt.Errorf("%q is neither * nor an origin like https://shop.example", origin)
		}
	}
	return origins, nil
}

// expose names the headers that the middleware adds. The handler decides who may read its response.
func (c cors) expose(r *http.Request, header http.Header, more ...string) {
	if c.allowed(r) != "" {
		names := append([]string{"Retry-After", "RateLimit", "RateLimit-Policy", "Idempotent-Replayed"}, more...)
		header.Add("Access-Control-Expose-Headers", strings.Join(names, ", "))
	}
}

// allow is for a refusal, or for a replay that may have been made for another origin.
func (c cors) allow(r *http.Request, header http.Header, exposed []string) {
	if len(c) == 0 {
		return
	}
	kept := header[allowOrigin]
	if kept == nil || !slices.Equal(kept, []string{"*"}) && !slices.Equal(kept, r.Header["Origin"]) {
		header.Del(allowOrigin)
		header.Del(allowCredentials)
		if allowed := c.allowed(r); allowed != "" {
			header.Set(allowOrigin, allowed)
			if allowed != "*" {
				header.Set(allowCredentials, "true")
			}
		}
	}
	c.expose(r, header, exposed...)
	varyBy(header, "Origin")
}

func (c cors) allowed(r *http.Request) string {
	switch origin := strings.Join(r.Header["Origin"], ", "); {
	case slices.Contains(c, origin):
		return origin
	case origin != "" && slices.Contains(c, "*"):
		return "*"
	}
	return ""
}
