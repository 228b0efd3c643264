// Httpapp is the scenarios' application on the standard mux. tests/http/README.md has its contract.
package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"semel.invalid/semel/semelhttp"
	"semel.invalid/tests/internal/scripted"
)

type flags struct {
	Ledger, Namespace, Scope, Key string
	Attribute, Cost               map[string]string
	KeyHeader                     string  `json:"key-header"`
	TrustedProxies                *string `json:"trusted-proxies"`
	FreeStatuses                  *string `json:"free-statuses"`
	AbandonStatuses               *string `json:"abandon-statuses"`
	PassWhenDown                  *string `json:"pass-when-down"`
	CORSOrigins                   *string `json:"cors-origins"`
	AllowAmbiguousPaths           bool    `json:"allow-ambiguous-paths"`
	ErrorFormat                   string  `json:"error-format"`
	ProblemType                   string  `json:"problem-type"`
	RetryHeader                   string  `json:"retry-header"`
	MaxBodyBytes                  int     `json:"max-body-bytes"`
	MaxBufferedBytes              int     `json:"max-buffered-bytes"`
	ClientTimeout                 string  `json:"client-timeout"`
}

var decoders = map[string]semelhttp.Decoder{
	"br": func(body io.Reader) (io.Reader, error) { return brotli.NewReader(body), nil },
	"zstd": func(body io.Reader) (io.Reader, error) {
		return zstd.NewReader(body, zstd.WithDecoderConcurrency(1))
	},
}

func main() {
	app := scripted.Read[struct {
		Port  int
		Hosts map[string]flags
	}]("app.json")
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/", followScript)

	hosts := map[string]http.Handler{}
	for host, flags := range app.Hosts {
		hosts[host] = protect(flags, mux)
		if flags.AllowAmbiguousPaths {
			// The mux redirects a path that has a doubled slash, so an API that takes it literally has none.
			hosts[host] = protect(flags, http.HandlerFunc(followScript))
		}
	}
	log.Fatal(http.ListenAndServe(fmt.Sprint("127.0.0.1:", app.Port), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cmp.Or[http.Handler](hosts[r.Host], mux).ServeHTTP(w, r)
	})))
}

func protect(f flags, next http.Handler) http.Handler {
	list := func(flag *string) []string {
		if flag == nil {
			return nil
		}
		return []string{*flag}
	}
	return scripted.Must(semelhttp.New(scripted.Connect(f.Ledger), semelhttp.Options{
		Namespace:           f.Namespace,
		Scope:               f.Scope,
		Key:                 f.Key,
		KeyHeader:           f.KeyHeader,
		Attributes:          f.Attribute,
		Costs:               f.Cost,
		TrustedProxies:      list(f.TrustedProxies),
		FreeStatuses:        list(f.FreeStatuses),
		AbandonStatuses:     list(f.AbandonStatuses),
		PassWhenDown:        list(f.PassWhenDown),
		CORSOrigins:         list(f.CORSOrigins),
		AllowAmbiguousPaths: f.AllowAmbiguousPaths,
		ErrorFormat:         f.ErrorFormat,
		ProblemType:         f.ProblemType,
		RetryHeader:         f.RetryHeader,
		MaxBodyBytes:        f.MaxBodyBytes,
		MaxBufferedBytes:    f.MaxBufferedBytes,
		ClientTimeout:       scripted.Must(time.ParseDuration(cmp.Or(f.ClientTimeout, "0"))),
		Decoders:            decoders,
	}))(next)
}

type script struct {
	Status, Chunks int
	Headers        [][2]string
	Waits, Pauses  bool
	Fails          string
	Costs          map[string]uint64
}

func followScript(w http.ResponseWriter, r *http.Request) {
	name := r.Header.Get("X-Script")
	does, body := scripted.Read[script](name+".json"), scripted.Must(os.ReadFile(scripted.Path(name+".body")))
	digest := sha256.New()
	scripted.Must(io.Copy(digest, r.Body))
	scripted.RecordRun(name, fmt.Sprintf(`{"sha256": "%x", "attempt": %d}`, digest.Sum(nil), scripted.AttemptNumber(r.Context())))
	waiting := r.Context()
	if scripted.AttemptNumber(waiting) == 0 {
		// Without a key, a hang-up ends the request's context, but the script says to wait all the same.
		waiting = context.WithoutCancel(waiting)
	}
	if does.Waits && scripted.WaitForGo(waiting, name) != nil {
		panic(http.ErrAbortHandler)
	}

	does.failAt("before")
	for _, pair := range does.Headers {
		// Each character of the script stands for one byte.
		var value []byte
		for _, character := range pair[1] {
			value = append(value, byte(character))
		}
		w.Header().Add(pair[0], string(value))
	}
	if does.Chunks > 1 || does.Fails == "midway" {
		does.stream(w, r, name, body)
	} else {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.WriteHeader(does.Status)
		_, _ = w.Write(body)
	}
	does.failAt("after")
}

func (does script) stream(w http.ResponseWriter, r *http.Request, name string, body []byte) {
	defer scripted.StateCosts(r.Context(), does.Costs)
	w.WriteHeader(does.Status)
	for part := range slices.Chunk(body, max((len(body)+does.Chunks-1)/does.Chunks, 1)) {
		_, _ = w.Write(part)
		_ = http.NewResponseController(w).Flush()
		does.failAt("midway")
		if does.Pauses {
			_ = scripted.WaitForGo(context.WithoutCancel(r.Context()), name)
		}
	}
}

func (does script) failAt(moment string) {
	if does.Fails == moment {
		panic("the script says to fail")
	}
}
