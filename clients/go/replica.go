package semel

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// A replica that has calls to answer is probed after a silence of probeAfter. It counts as frozen
// if it then stays silent for probeTimeout.
const (
	probeAfter   = 2 * time.Second
	probeTimeout = 3 * time.Second
)

// A batch's replays may add up to 4 MiB, which is all that gRPC would accept by default.
const maxReplyBytes = 8 << 20

// By default gRPC would shun a replica that is back for up to two minutes.
var reconnecting = grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
	MinConnectTimeout: 2 * time.Second,
}

// A replica is the channel to one URL.
type replica struct {
	channel  *grpc.ClientConn
	streams  *streams
	inFlight atomic.Int64
}

// newReplica opens its streams with the metadata of credential.
func newReplica(credential context.Context, rawURL string, config *tls.Config) (*replica, error) {
	parts, err := url.Parse(rawURL)
	if err != nil || parts.Scheme != "https" && (parts.Scheme != "http" || config != nil) {
		return nil, fmt.Errorf("semel: %q must be a URL with https://, or with http:// where there are no TLS settings", rawURL)
	}
	if parts.Hostname() == "" || strings.Trim(parts.Path, "/") != "" {
		return nil, fmt.Errorf("semel: %q must have a host, and no path", rawURL)
	}
	security, port := insecure.NewCredentials(), "80"
	if parts.Scheme == "https" {
		security, port = credentials.NewTLS(config), "443"
	}

	r := &replica{}
	// The name is passed through to the dialer, which looks it up again for each connection.
	r.channel, err = grpc.NewClient("passthrough:///"+net.JoinHostPort(parts.Hostname(), cmp.Or(parts.Port(), port)),
		grpc.WithTransportCredentials(security), grpc.WithContextDialer(r.dial), grpc.WithConnectParams(reconnecting))
	r.streams = &streams{channel: r.channel, credential: credential}
	return r, err
}

// send makes one call, which is unary unless it mayStream and an open stream takes it. The
// request's type names the method.
func (r *replica) send(ctx context.Context, request, reply proto.Message, timeout time.Duration, mayStream bool) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	r.inFlight.Add(1)
	defer r.inFlight.Add(-1)
	if mayStream {
		if call := newStreamedCall(ctx, request); call != nil {
			if isTaken, err := r.streams.send(ctx, call, reply); isTaken {
				return err
			}
		}
	}
	message := request.ProtoReflect().Descriptor()
	service := message.ParentFile().Services().Get(0).FullName()
	method := "/" + string(service) + "/" + strings.TrimSuffix(string(message.Name()), "Request")
	return r.channel.Invoke(ctx, method, request, reply, grpc.MaxCallRecvMsgSize(maxReplyBytes))
}

func (r *replica) dial(ctx context.Context, address string) (net.Conn, error) {
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return watchedConnection{connection, r}, nil
}

// probe makes a live replica send something, and reports whether the call ended in time. What the
// replica answers does not matter. Even a refusal will do, as a draining replica takes no connection.
func (r *replica) probe() bool {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	_, err := grpc_health_v1.NewHealthClient(r.channel).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return status.Code(err) != codes.DeadlineExceeded
}

// A watchedConnection breaks when its replica is frozen, even while a Reserve may rightly be waiting
// for a minute. gRPC's own pings would do this, but in Go they are at least 10 seconds apart, and a
// short hold would lapse in that time.
type watchedConnection struct {
	net.Conn
	replica *replica
}

func (c watchedConnection) Read(buffer []byte) (int, error) {
	for {
		count, err := c.readWithin(probeAfter, buffer)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return count, err
		}
		if c.replica.inFlight.Load() == 0 {
			continue
		}
		answered := make(chan bool, 1)
		go func() { answered <- c.replica.probe() }()
		count, err = c.readWithin(probeTimeout, buffer)
		// After a GOAWAY the probe travels on a newer connection, and this one rightly stays silent.
		if !errors.Is(err, os.ErrDeadlineExceeded) || !<-answered {
			return count, err
		}
	}
}

func (c watchedConnection) readWithin(patience time.Duration, buffer []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	return c.Conn.Read(buffer)
}
