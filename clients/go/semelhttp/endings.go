package semelhttp

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"

	"semel.invalid/semel"
	"semel.invalid/semel/internal/edge"
)

// With this header set to true, a handler says that it changed nothing.
const noEffectHeader = "Semel-No-Effect"

// A 2xx is always committed, or a retry would run the work again.
var statusPattern = regexp.MustCompile(`^[3-5](xx|[0-9]{2})$`)

// endings says what a response's head means for its attempt.
type endings struct{ free, abandon []string }

func parseEndings(free, abandon []string) (endings, error) {
	if free == nil {
		free = []string{"307", "308", "401", "403", "408", "425", "429"}
	}
	if abandon == nil {
		abandon = []string{"5xx"}
	}
	e := endings{split(free), split(abandon)}
	for _, item := range slices.Concat(e.free, e.abandon) {
		if !statusPattern.MatchString(item) {
			return e, fmt.Errorf("%q is neither a status from 300 to 599 nor 3xx, 4xx or 5xx", item)
		}
	}
	return e, nil
}

// failure returns the error that frees or abandons the key, or nil if the response is to be committed.
func (e endings) failure(attempt *semel.Attempt, status int, header http.Header) error {
	code := strconv.Itoa(status)
	isIn := func(list []string) bool { return slices.Contains(list, code) || slices.Contains(list, code[:1]+"xx") }
	saysNoEffect := slices.Equal(slices.Compact(items(header, noEffectHeader)), []string{"true"})
	switch {
	case saysNoEffect || isIn(e.free):
		return attempt.NoEffect(edge.Because("status " + code))
	case isIn(e.abandon):
		return edge.Because("status " + code)
	}
	return nil
}
