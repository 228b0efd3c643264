package semel

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	semelv1 "semel.invalid/semel/v1"
)

const (
	// A stream repays its cost only under load, so it opens once a second has seen this many calls.
	busyCalls = 16
	// Calls stay unary for this long after a stream failed to open, as it does on version 0.1.0.
	refusedPause = 5 * time.Second
)

// streams decides when one replica has a stream. No call waits for a stream to open.
type streams struct {
	channel *grpc.ClientConn
	// credential is a context whose metadata has the client's token, and no caller's trace.
	credential context.Context

	mutex                  sync.Mutex
	latest                 *stream
	openedAt, countedSince time.Time
	calls                  int
}

// send makes the call on the open stream, if there is one.
func (s *streams) send(ctx context.Context, call *semelv1.StreamRequest_Call, reply proto.Message) (isTaken bool, _ error) {
	if open := s.current(); open != nil {
		return open.send(ctx, call, reply)
	}
	return false, nil
}

// current returns the stream if it is open. Otherwise, a busy client starts to open one.
func (s *streams) current() *stream {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.latest != nil {
		switch hasOpened, isClosed := s.latest.state(); {
		case hasOpened && !isClosed:
			return s.latest
		case !isClosed, !hasOpened && time.Since(s.openedAt) < refusedPause:
			return nil
		}
	}
	now := time.Now()
	if now.Sub(s.countedSince) > time.Second {
		s.countedSince, s.calls = now, 0
	}
	if s.calls++; s.calls >= busyCalls {
		s.latest, s.openedAt, s.calls = openStream(s.credential, s.channel), now, 0
	}
	return nil
}

// leave closes the stream if it is open. Its calls still get their answers.
func (s *streams) leave() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.latest == nil {
		return
	}
	if hasOpened, _ := s.latest.state(); hasOpened {
		s.latest.close()
	}
}
