package semel

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	semelv1 "semel.invalid/semel/v1"
)

const (
	// A stream closes after one whole period without a call.
	idlePeriod = time.Second
	// A message takes no more calls once it has this many bytes.
	fullMessageBytes = 64 << 10
)

// A stream is one call of Ledger.Stream, which carries many callers' calls. It ends with its channel
// at the latest.
type stream struct {
	lastID atomic.Uint64
	// hasNews wakes the writer.
	hasNews chan struct{}

	mutex     sync.Mutex
	hasOpened bool
	// A closed stream takes no more calls, but may still bring answers.
	isClosed bool
	isIdle   bool
	// unsent has encoded StreamRequests.
	unsent [][]byte
	// Each of these channels has room for its one answer, so the reader never waits for a caller.
	unanswered map[uint64]chan<- *semelv1.StreamResponse_Answer
}

// openStream returns at once, and the stream opens in the background.
func openStream(ctx context.Context, channel *grpc.ClientConn) *stream {
	s := &stream{hasNews: make(chan struct{}, 1), unanswered: map[uint64]chan<- *semelv1.StreamResponse_Answer{}}
	ctx, cancel := context.WithCancel(ctx)
	go s.closeWhenIdle(ctx, cancel)
	go func() {
		defer cancel()
		duplex, err := semelv1.NewLedgerClient(channel).Stream(ctx, grpc.MaxCallRecvMsgSize(maxReplyBytes))
		if err == nil {
			go s.write(duplex)
			err = s.read(duplex)
		}
		s.end(err)
	}()
	return s
}

func (s *stream) state() (hasOpened, isClosed bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.hasOpened, s.isClosed
}

// send makes one call. If the stream does not take the call, nothing has been sent.
func (s *stream) send(ctx context.Context, call *semelv1.StreamRequest_Call, reply proto.Message) (isTaken bool, _ error) {
	call.Id = s.lastID.Add(1)
	// Each caller encodes its own call, so that a request that cannot be encoded fails no other.
	encoded, err := proto.Marshal(&semelv1.StreamRequest{Calls: []*semelv1.StreamRequest_Call{call}})
	answered := make(chan *semelv1.StreamResponse_Answer, 1)
	if err != nil || ctx.Err() != nil || !s.queue(call.Id, encoded, answered) {
		return false, nil
	}
	select {
	case answer := <-answered:
		return true, readAnswer(answer, reply)
	case <-ctx.Done():
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(s.unanswered, call.Id)
		return true, status.FromContextError(ctx.Err()).Err()
	}
}

// queue returns false if the stream is closed.
func (s *stream) queue(id uint64, encoded []byte, answered chan<- *semelv1.StreamResponse_Answer) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.isClosed {
		return false
	}
	s.unanswered[id], s.isIdle = answered, false
	// Two encoded StreamRequests, one after the other, are one request that has the calls of both.
	if last := len(s.unsent) - 1; last >= 0 && len(s.unsent[last]) < fullMessageBytes {
		s.unsent[last] = append(s.unsent[last], encoded...)
	} else {
		s.unsent = append(s.unsent, encoded)
	}
	s.wakeWriter()
	return true
}

// close ends this side of the stream, once the calls in the queue have been sent.
func (s *stream) close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.isClosed = true
	s.wakeWriter()
}

func (s *stream) wakeWriter() {
	select {
	case s.hasNews <- struct{}{}:
	default:
	}
}

// write leaves errors to the reader, as gRPC ends a stream on which a send has failed.
func (s *stream) write(duplex semelv1.Ledger_StreamClient) {
	for range s.hasNews {
		// The other callers that are ready get a turn to add their calls to this message.
		runtime.Gosched()
		s.mutex.Lock()
		unsent, isClosed := s.unsent, s.isClosed
		s.unsent = nil
		s.mutex.Unlock()

		for _, encoded := range unsent {
			// Unknown fields are sent as they are.
			message := &semelv1.StreamRequest{}
			message.ProtoReflect().SetUnknown(encoded)
			if duplex.Send(message) != nil {
				return
			}
		}
		if isClosed {
			_ = duplex.CloseSend()
			return
		}
	}
}

func (s *stream) read(duplex semelv1.Ledger_StreamClient) error {
	for {
		message, err := duplex.Recv()
		if err != nil {
			return err
		}
		if message.Closing {
			s.close()
		}
		s.mutex.Lock()
		s.hasOpened = true
		for _, answer := range message.Answers {
			if answered, isAwaited := s.unanswered[answer.Id]; isAwaited {
				delete(s.unanswered, answer.Id)
				answered <- answer
			}
		}
		s.mutex.Unlock()
	}
}

// closeWhenIdle also gives up a stream that never opens, or that the other side never ends.
func (s *stream) closeWhenIdle(ctx context.Context, cancel context.CancelFunc) {
	for sleep(ctx, idlePeriod) {
		s.mutex.Lock()
		if s.isIdle {
			s.isClosed = true
			s.wakeWriter()
			if len(s.unanswered) == 0 {
				cancel()
			}
		}
		s.isIdle = true
		s.mutex.Unlock()
	}
}

// end fails the calls that have no answer. Whatever ended the stream, it says nothing of any one call,
// so each may be sent again.
func (s *stream) end(why error) {
	s.close()
	failure := &semelv1.Failure{Code: int32(codes.Unavailable), Message: "the stream ended: " + status.Convert(why).Message()}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, answered := range s.unanswered {
		answered <- &semelv1.StreamResponse_Answer{Result: &semelv1.StreamResponse_Answer_Failure{Failure: failure}}
	}
	clear(s.unanswered)
}
