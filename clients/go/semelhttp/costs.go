package semelhttp

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"semel.invalid/semel"
)

const (
	costHeader = "Semel-Cost"
	// One response may state this many costs.
	maxCosts = 16
)

var costName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

func parseAmount(text string) (uint64, bool) {
	amount, err := strconv.ParseUint(text, 10, 64)
	return amount, err == nil && len(text) <= 15
}

// takeCosts removes the true costs from the response's headers or trailers, and gives them to the
// attempt, if there is one.
func (e *exchange) takeCosts(attempt *semel.Attempt) {
	header := e.writer.Header()
	stated := split(slices.Concat(header[costHeader], header[http.TrailerPrefix+costHeader]))
	delete(header, costHeader)
	delete(header, http.TrailerPrefix+costHeader)
	if attempt == nil {
		return
	}
	names := map[string]bool{}
	for _, item := range stated {
		name, text, _ := strings.Cut(item, "=")
		amount, isAmount := parseAmount(text)
		if !isAmount || !costName.MatchString(name) || !names[name] && len(names) == maxCosts {
			e.client.Logger().WarnContext(e.request.Context(), "semel: an item of Semel-Cost is skipped", "item", item)
			continue
		}
		names[name] = true
		attempt.SetCost(name, amount)
	}
}

// unannounceCosts removes the cost's name from the trailers that a response announces.
func unannounceCosts(header http.Header) {
	if announced := header["Trailer"]; announced != nil {
		header["Trailer"] = slices.DeleteFunc(split(announced), func(name string) bool { return strings.EqualFold(name, costHeader) })
	}
}
