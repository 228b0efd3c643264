package semelhttp

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"

	"semel.invalid/semel/internal/refusal"
)

const byteOrderMark = "\ufeff"

var replacementEscape = regexp.MustCompile(`\\u(?i:fffd)`)

// A pointer is an RFC 6901 pointer. It finds a value as it was written, so that an amount never passes
// through a float.
type pointer []string

func parsePointer(written string) pointer {
	steps := strings.Split(written, "/")[1:]
	for i, step := range steps {
		steps[i] = strings.NewReplacer("~1", "/", "~0", "~").Replace(step)
	}
	return steps
}

// find returns nil if there is no such value. The document must be nil or valid JSON, so the decoders
// in this file cannot fail.
func (p pointer) find(value json.RawMessage) (_ json.RawMessage, err error) {
	for _, step := range p {
		if bytes.HasPrefix(value, []byte("{")) {
			if value, err = member(value, step); err != nil {
				return nil, err
			}
		} else if index, err := strconv.ParseUint(step, 10, 31); err == nil {
			value, _ = element(value, int(index))
		} else {
			return nil, nil
		}
	}
	return value, nil
}

// Parsers disagree on which of two members counts, and encoding/json also ignores letter case.
func member(object json.RawMessage, wanted string) (found json.RawMessage, _ error) {
	for decoder := enter(object); decoder.More(); {
		var value json.RawMessage
		token, _ := decoder.Token()
		_ = decoder.Decode(&value)
		if name, _ := token.(string); name == wanted && found == nil {
			found = value
		} else if strings.EqualFold(name, wanted) {
			return nil, refusal.Ambiguous("Send the JSON member " + wanted + " once, in that letter case.")
		}
	}
	return found, nil
}

// element also returns the array's length, which is -1 if the value is no array.
func element(array json.RawMessage, index int) (found json.RawMessage, length int) {
	if !bytes.HasPrefix(array, []byte("[")) {
		return nil, -1
	}
	for decoder := enter(array); decoder.More(); length++ {
		var value json.RawMessage
		if _ = decoder.Decode(&value); length == index {
			found = value
		}
	}
	return found, length
}

// enter returns a decoder that has read the opening bracket.
func enter(value json.RawMessage) *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(value))
	_, _ = decoder.Token()
	return decoder
}

// jsonText returns a string's content, or the text of a number or a boolean.
func jsonText(value json.RawMessage) string {
	if len(value) == 0 || strings.IndexByte("{[n", value[0]) >= 0 {
		return ""
	}
	if value[0] != '"' {
		return string(value)
	}
	var text string
	_ = json.Unmarshal(value, &text)
	// The decoder turns whatever is not Unicode into U+FFFD, which would give two keys one value.
	const replacement = "\ufffd"
	if strings.Count(text, replacement) > bytes.Count(value, []byte(replacement))+len(replacementEscape.FindAll(value, -1)) {
		return ""
	}
	return text
}

func jsonLength(value json.RawMessage) string {
	if _, length := element(value, -1); length >= 0 {
		return strconv.Itoa(length)
	}
	return ""
}
