package semelhttp

import (
	"container/list"
	"sync"
	"time"

	"semel.invalid/semel/internal/refusal"
)

// Bodies are read and written in parts of this size. An answer of one part is counted as part of what a
// connection costs, and takes no room.
const partBytes = 16 << 10

// A budget is memory for bodies, which all requests share and which a stalled client cannot keep.
type budget struct {
	size  int
	mutex sync.Mutex
	free  int
	// moving has the rooms whose bodies are on their way to or from a client, the longest idle first.
	moving list.List
}

func newBudget(size int) *budget { return &budget{size: size, free: size} }

// A room is one body's part of a budget. It follows the bytes as they come, not as they are announced.
type room struct {
	budget *budget
	// The budget's mutex guards the other fields.
	size      int
	place     *list.Element
	interrupt func()
	stopped   error
}

// transfer runs move, which reads from or writes to the client. If move takes too long, or its room
// goes to another body, transfer sets the connection's deadline and so makes move fail. Until then the
// server's own deadlines stay as they are.
func (r *room) transfer(timeout time.Duration, setDeadline func(time.Time) error, move func() error) error {
	b := r.budget
	b.mutex.Lock()
	r.interrupt = func() { _ = setDeadline(time.Unix(1, 0)) }
	b.mutex.Unlock()
	timer := time.AfterFunc(timeout, func() {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		r.stop(refusal.ClientTimeout)
	})
	defer timer.Stop()

	err := move()

	b.mutex.Lock()
	defer b.mutex.Unlock()
	r.interrupt = nil
	r.leaveQueue()
	if r.stopped != nil {
		return r.stopped
	}
	return err
}

// grow takes the room of the longest idle bodies if it must. With 0, it only notes that the body has
// moved on.
func (r *room) grow(more int) bool {
	b := r.budget
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if r.stopped != nil {
		return false
	}
	r.leaveQueue()
	for b.free < more && b.moving.Len() > 0 {
		b.moving.Front().Value.(*room).stop(refusal.Overloaded)
	}
	if b.free < more {
		return false
	}
	b.free -= more
	r.size += more
	if r.interrupt != nil && r.size > 0 {
		r.place = b.moving.PushBack(r)
	}
	return true
}

func (r *room) giveBack() {
	r.budget.mutex.Lock()
	defer r.budget.mutex.Unlock()
	r.vacate()
}

// The caller of each of the following methods holds the budget's mutex.

func (r *room) stop(why error) {
	if r.interrupt != nil && r.stopped == nil {
		r.stopped = why
		r.interrupt()
		r.vacate()
	}
}

func (r *room) vacate() {
	r.leaveQueue()
	r.budget.free += r.size
	r.size = 0
}

func (r *room) leaveQueue() {
	if r.place != nil {
		r.budget.moving.Remove(r.place)
		r.place = nil
	}
}
