package semel

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// One replica has this long to answer, on top of any wait that the call asks for.
	answerTimeout = 10 * time.Second
	firstPause    = 25 * time.Millisecond
	longestPause  = time.Second
)

// replicas sends a call again, from replica to replica, until one answers.
type replicas struct {
	all []*replica
	// Calls stay with the current replica until it fails, so that they do not keep trying a dead one.
	current   atomic.Int64
	places    places
	token     string
	useStream bool
	isClosed  atomic.Bool
}

// resending says for how long, and after which errors, a call is sent again.
type resending struct {
	duration time.Duration
	after    func(*LedgerError) bool
	// wait is how long the ledger may rightly keep the call waiting.
	wait time.Duration
	// A call that mayAcquire keys or places can be cancelled only until it is first sent. After that it
	// could still apply, and nobody would know.
	mayAcquire bool
}

func newReplicas(urls, token string, config *tls.Config, useStream bool) (*replicas, error) {
	token = strings.TrimSpace(strings.TrimPrefix(token, "\ufeff"))
	if strings.ContainsFunc(token, func(c rune) bool { return c < ' ' || c > '~' }) {
		return nil, errors.New("semel: the token is not printable ASCII")
	}
	r := &replicas{places: newPlaces(), token: token, useStream: useStream}
	for url := range strings.SplitSeq(urls, ",") {
		replica, err := newReplica(r.withMetadata(context.Background()), strings.TrimSpace(url), config)
		if err != nil {
			r.close()
			return nil, err
		}
		r.all = append(r.all, replica)
	}
	r.current.Store(rand.Int64N(int64(len(r.all))))
	return r, nil
}

// call fills reply in. It returns when the answered call was sent, which is when a hold starts.
func (r *replicas) call(ctx context.Context, request, reply proto.Message, how resending) (time.Time, error) {
	ctx = r.withMetadata(ctx)
	giveUp := time.Now().Add(how.duration)
	count, number := int64(len(r.all)), r.current.Load()
	var pauses pauses
	for failures := int64(1); ; failures++ {
		var sent time.Time
		err := r.places.occupy(ctx, request, func(request proto.Message) error {
			if how.mayAcquire {
				ctx = context.WithoutCancel(ctx)
			}
			sent = time.Now()
			// A resend is unary, so that a proxy can send it to any replica.
			return r.all[number].send(ctx, request, reply, how.wait+answerTimeout, r.useStream && failures == 1)
		})
		switch {
		case err == nil:
			return sent, nil
		case ctx.Err() != nil:
			return sent, ctx.Err()
		case r.isClosed.Load():
			return sent, ErrClosed
		}
		failure, askedPause := readFailure(err, request)
		// One address may stand for many replicas, so later calls leave one that seems to be failing.
		if isPassing(failure) && failure.Reason != "OVERLOADED" {
			r.all[number].streams.leave()
		}
		if !how.after(failure) {
			return sent, failure
		}
		next := (number + 1) % count
		r.current.CompareAndSwap(number, next)
		number = next

		// The first replica is tried twice, since one address may stand for many replicas.
		if failures > count && time.Now().After(giveUp) {
			return sent, failure
		}
		if failures >= count && !sleep(ctx, max(pauses.next(), min(askedPause, how.duration))) {
			return sent, ctx.Err()
		}
	}
}

// withMetadata replaces the context's metadata, which is meant for the caller's own services.
func (r *replicas) withMetadata(ctx context.Context) context.Context {
	fields := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, fields)
	if r.token != "" {
		fields["authorization"] = "Bearer " + r.token
	}
	return metadata.NewOutgoingContext(ctx, metadata.New(fields))
}

func (r *replicas) close() {
	r.isClosed.Store(true)
	for _, replica := range r.all {
		// It fails only if the channel is closed already.
		_ = replica.channel.Close()
	}
}

// readFailure also returns how long the ledger asks to be left alone.
func readFailure(err error, request proto.Message) (*LedgerError, time.Duration) {
	answer := status.Convert(err)
	// gRPC reports a string that is not UTF-8 with the same code as a broken connection.
	if answer.Code() == codes.Internal {
		if _, err := proto.Marshal(request); err != nil {
			return &LedgerError{codes.InvalidArgument, "BAD_REQUEST", err.Error()}, 0
		}
	}
	failure := &LedgerError{Code: answer.Code(), Message: answer.Message()}
	var askedPause time.Duration
	for _, detail := range answer.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			if detail.Domain == "semel" {
				failure.Reason = detail.Reason
			}
		case *errdetails.RetryInfo:
			askedPause = detail.RetryDelay.AsDuration()
		}
	}
	return failure, askedPause
}

// pauses double in length, with jitter.
type pauses struct{ last time.Duration }

func (p *pauses) next() time.Duration {
	p.last = min(max(2*p.last, firstPause), longestPause)
	return p.last/2 + rand.N(p.last/2)
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
