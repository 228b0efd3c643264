package semel

import (
	"context"
	"sync"
	"time"
)

// A caller whose context has ended still waits this long for a Commit, Release or Settle. A program
// that is being stopped then usually exits with its key settled.
const endPatience = 5 * time.Second

// jobs counts what a client that is shutting down must wait for.
type jobs struct {
	mutex     sync.Mutex
	count     int
	isClosing bool
	// ended is closed when the client is closing and the count is 0.
	ended chan struct{}
}

func newJobs() *jobs {
	// The open client counts as one job.
	return &jobs{count: 1, ended: make(chan struct{})}
}

// enter begins a job, unless ctx has ended or the client is closing. Call leave at the job's end.
func (j *jobs) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	j.mutex.Lock()
	defer j.mutex.Unlock()
	// Running work may need further calls before it can end.
	if j.count == 0 || j.isClosing && AttemptFrom(ctx) == nil {
		return ErrClosed
	}
	j.count++
	return nil
}

func (j *jobs) leave() {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if j.count--; j.count == 0 {
		close(j.ended)
	}
}

// spawn runs a job in the background. The caller must be inside a job itself.
func (j *jobs) spawn(job func()) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.count++
	go func() {
		defer j.leave()
		job()
	}()
}

func (j *jobs) close() <-chan struct{} {
	j.mutex.Lock()
	wasOpen := !j.isClosing
	j.isClosing = true
	j.mutex.Unlock()
	if wasOpen {
		j.leave()
	}
	return j.ended
}

// finish runs a call that ends work. The call goes on after ctx has ended, and after the caller has
// stopped waiting for it.
func (j *jobs) finish(ctx context.Context, call func(context.Context) error) error {
	result := make(chan error, 1)
	j.spawn(func() { result <- call(context.WithoutCancel(ctx)) })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(endPatience):
		return ctx.Err()
	}
}

// acquire waits for a call that may take keys or places. If ctx ends first, the call is left to run,
// and its result goes to giveBack.
func acquire[T any](ctx context.Context, j *jobs, call func() (T, error), giveBack func(T)) (T, error) {
	var value, none T
	var err error
	// The channel has no buffer, so either the caller gets the result or giveBack does.
	received := make(chan struct{})
	j.spawn(func() {
		value, err = call()
		select {
		case received <- struct{}{}:
		case <-ctx.Done():
			if err == nil {
				giveBack(value)
			}
		}
	})
	select {
	case <-received:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
