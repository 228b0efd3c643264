// Package semel runs work, such as a payout, once for each idempotency key.
//
// [Client.Once] reserves the key at a Semel ledger, holds it while the work runs, and commits the
// work's response, which the ledger then replays to retries. If one replica of the ledger does not
// answer, the client sends its call to another. The messages are in the package
// semel.invalid/semel/v1.
package semel

import (
	"context"
	"crypto/tls"
	"log/slog"
	"time"
)

// A Client is a connection to a ledger's replicas. Goroutines may share it.
type Client struct {
	options
	replicas    *replicas
	jobs        *jobs
	withdrawals *withdrawals
}

type options struct {
	token      string
	tls        *tls.Config
	resendFor  time.Duration
	commitFor  time.Duration
	retryDelay time.Duration
	logger     *slog.Logger
	useStream  bool
}

// An Option changes a default of [NewClient].
type Option func(*options)

// WithToken sends a bearer token with every call.
func WithToken(token string) Option { return func(o *options) { o.token = token } }

// WithTLS sets a private authority or a client certificate for https:// URLs.
func WithTLS(config *tls.Config) Option { return func(o *options) { o.tls = config } }

// WithResendFor sets how long a call is sent again while the ledger is unavailable. The default is
// 10 seconds. However short it is, every replica is tried.
func WithResendFor(d time.Duration) Option { return func(o *options) { o.resendFor = d } }

// WithCommitFor sets how long a Commit, Release or Settle is sent again, after any error that is
// not final. The default is 10 minutes, because a lost Commit leaves its key abandoned.
func WithCommitFor(d time.Duration) Option { return func(o *options) { o.commitFor = d } }

// WithRetryDelay sets the delay of a [Verdict] to retry, if the ledger names no time. The default is
// 5 seconds.
func WithRetryDelay(d time.Duration) Option { return func(o *options) { o.retryDelay = d } }

// WithLogger sets where failures in the background are logged. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// WithStream sets whether calls share one gRPC stream once the client makes 16 calls in a second. The
// default is true. Turn it off behind a proxy that should balance each call.
func WithStream(isOn bool) Option { return func(o *options) { o.useStream = isOn } }

// NewClient makes a client of the replicas at urls, which are separated by commas. The client
// connects when it is first used.
func NewClient(urls string, opts ...Option) (*Client, error) {
	o := options{resendFor: 10 * time.Second, commitFor: 10 * time.Minute, retryDelay: 5 * time.Second, useStream: true}
	for _, apply := range opts {
		apply(&o)
	}
	replicas, err := newReplicas(urls, o.token, o.tls, o.useStream)
	if err != nil {
		return nil, err
	}
	return &Client{o, replicas, newJobs(), newWithdrawals(replicas, o.commitFor)}, nil
}

// Logger returns the logger of the client, and of the adapters that use the client.
func (c *Client) Logger() *slog.Logger {
	if c.logger == nil {
		return slog.Default()
	}
	return c.logger
}

// Close is [Client.Shutdown] without a deadline.
func (c *Client) Close() error {
	return c.Shutdown(context.Background())
}

// Shutdown waits for the work, the Commits and the other calls that are under way, and then
// disconnects. New calls get [ErrClosed], unless they are made with the context of running work.
//
// If ctx ends first, Shutdown disconnects at once and returns the context's error. The keys of
// unfinished work are then abandoned when their holds lapse.
func (c *Client) Shutdown(ctx context.Context) error {
	defer c.replicas.close()
	select {
	case <-c.jobs.close():
		return c.withdrawals.drain(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}
