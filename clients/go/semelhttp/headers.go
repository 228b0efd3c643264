package semelhttp

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"semel.invalid/semel/internal/fit"
	semelv1 "semel.invalid/semel/v1"
)

var (
	headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")

	// These are the hop-by-hop headers, Semel's own, and cookies. A cookie belongs to one session,
	// while a scope can have many.
	neverReplayed = []string{
		"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te",
		"trailer", "transfer-encoding", "upgrade", "semel-no-effect", "semel-cost", "set-cookie",
	}
)

// split returns the items of lines that are lists with commas.
func split(lines []string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.Join(lines, ","), ",") {
		if item = strings.Trim(item, " \t"); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// items returns the items of a header that is a list, in lower case.
func items(header http.Header, name string) []string {
	return split([]string{strings.ToLower(strings.Join(header.Values(name), ","))})
}

func varyBy(header http.Header, name string) {
	if !slices.Contains(items(header, "Vary"), strings.ToLower(name)) {
		header.Add("Vary", name)
	}
}

func addAll(header, more http.Header) {
	for name, values := range more {
		header[name] = append(slices.Clip(header[name]), values...)
	}
}

// replace changes the map itself, since a ResponseWriter cannot be given another.
func replace(header, by http.Header) {
	clear(header)
	maps.Copy(header, by)
}

// replayable removes the headers that belong to one connection or session, and returns the map.
func replayable(header http.Header) http.Header {
	unwanted := append(items(header, "Connection"), neverReplayed...)
	maps.DeleteFunc(header, func(name string, _ []string) bool { return slices.Contains(unwanted, strings.ToLower(name)) })
	return header
}

func toKept(header http.Header) []*semelv1.Header {
	var kept []*semelv1.Header
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			kept = append(kept, &semelv1.Header{Name: strings.ToLower(name), Value: fit.Latin1(value)})
		}
	}
	return kept
}

// fromKept leaves out any header that HTTP cannot carry.
func fromKept(kept []*semelv1.Header) http.Header {
	header := http.Header{}
	for _, line := range kept {
		hasControl := strings.ContainsFunc(line.Value, func(c rune) bool { return c < ' ' && c != '\t' || c == 0x7f })
		if headerName.MatchString(line.Name) && !hasControl {
			header.Add(line.Name, strings.Trim(toBytes(line.Value), " \t"))
		}
	}
	return header
}

// toBytes undoes [fit.Latin1]. A value that cannot be one byte for each character stays UTF-8.
func toBytes(value string) string {
	raw := make([]byte, 0, len(value))
	for _, character := range value {
		if character > 0xff {
			return value
		}
		raw = append(raw, byte(character))
	}
	return string(raw)
}
