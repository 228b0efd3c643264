package semelhttp

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

const maxDecodedBytes = 16 << 20

var (
	zeroWeight = regexp.MustCompile(`^\s*q=0(\.0*)?$`)

	// The middleware writes these codings, and prefers the earlier ones.
	writtenCodings = []string{"identity", "gzip", "deflate"}

	builtInDecoders = map[string]Decoder{
		"identity": func(r io.Reader) (io.Reader, error) { return r, nil },
		"gzip":     func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
		"deflate":  func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
	}
)

// negotiate returns a replay's body in a coding that the retry accepts, and changes the headers to
// match. A body that cannot be decoded goes as it is, with its true coding.
func (m *middleware) negotiate(r *http.Request, header http.Header, body []byte) []byte {
	coding := canonicalCoding(cmp.Or(strings.Join(items(header, "Content-Encoding"), ", "), "identity"))
	if coding != "identity" {
		varyBy(header, "Accept-Encoding")
	}
	accepts := acceptance(r)
	wanted := writtenCodings[max(slices.IndexFunc(writtenCodings, accepts), 0)]
	if accepts(coding) || wanted == coding || len(body) == 0 || header["Content-Range"] != nil {
		return body
	}
	plain, ok := m.decode(coding, body)
	if !ok {
		return body
	}

	// These headers describe the bytes as they were kept.
	for _, name := range []string{"Content-Encoding", "Content-Digest", "Repr-Digest", "Digest", "Content-MD5"} {
		header.Del(name)
	}
	if tag := header.Get("ETag"); tag != "" && !strings.HasPrefix(tag, "W/") {
		header.Set("ETag", "W/"+tag)
	}
	varyBy(header, "Accept-Encoding")
	if wanted == "identity" {
		return plain
	}
	header.Set("Content-Encoding", wanted)
	return encode(wanted, plain)
}

// HTTP lets a request without Accept-Encoding take any coding, but such clients decode none.
func acceptance(r *http.Request) func(coding string) bool {
	stated := map[string]bool{}
	for _, item := range items(r.Header, "Accept-Encoding") {
		coding, weight, _ := strings.Cut(item, ";")
		stated[canonicalCoding(strings.TrimSpace(coding))] = !zeroWeight.MatchString(weight)
	}
	return func(coding string) bool {
		for _, name := range []string{coding, "*"} {
			if isAccepted, ok := stated[name]; ok {
				return isAccepted
			}
		}
		return coding == "identity"
	}
}

func canonicalCoding(coding string) string {
	if coding == "x-gzip" {
		return "gzip"
	}
	return coding
}

func (m *middleware) decode(coding string, body []byte) (plain []byte, ok bool) {
	decoder := m.Decoders[coding]
	if decoder == nil {
		if decoder = builtInDecoders[coding]; decoder == nil {
			return nil, false
		}
	}
	reader, err := decoder(bytes.NewReader(body))
	if err != nil {
		return nil, false
	}
	if closer, ok := reader.(io.Closer); ok {
		defer closer.Close()
	}
	limit := min(m.clientBudget.size, maxDecodedBytes)
	plain, err = io.ReadAll(io.LimitReader(reader, int64(limit)+1))
	return plain, err == nil && len(plain) <= limit
}

func encode(coding string, plain []byte) []byte {
	var encoded bytes.Buffer
	var writer io.WriteCloser = zlib.NewWriter(&encoded)
	if coding == "gzip" {
		writer = gzip.NewWriter(&encoded)
	}
	// Writing to a buffer cannot fail.
	_, _ = writer.Write(plain)
	_ = writer.Close()
	return encoded.Bytes()
}
