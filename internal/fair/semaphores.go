package fair

import (
	"context"
	"errors"
	"math"
	"sync"
)

// Unbounded lets any number wait.
const Unbounded = math.MaxInt32

// ErrQueueFull is for a key that has as many waiting as it may.
var ErrQueueFull = errors.New("too many are waiting already")

// Semaphores let a few holders of each key work at once, and a bounded number wait.
type Semaphores struct {
	atOnce, waiting int
	mu              sync.Mutex
	queues          map[string]*waitingLine
}

type waitingLine struct {
	slots   chan struct{}
	members int
}

// NewSemaphores keeps nothing for a key that is not in use.
func NewSemaphores(atOnce, waiting int) *Semaphores {
	return &Semaphores{atOnce: atOnce, waiting: waiting, queues: map[string]*waitingLine{}}
}

// Take waits for a slot, or returns ErrQueueFull or ctx's error.
func (s *Semaphores) Take(ctx context.Context, key string) (leave func(), err error) {
	line := s.join(key)
	if line == nil {
		return nil, ErrQueueFull
	}
	select {
	case line.slots <- struct{}{}:
		return func() { <-line.slots; s.quit(key, line) }, nil
	case <-ctx.Done():
		s.quit(key, line)
		return nil, ctx.Err()
	}
}

// Do calls do in a slot. It returns do's error, or Take's.
func (s *Semaphores) Do(ctx context.Context, key string, do func() error) error {
	leave, err := s.Take(ctx, key)
	if err != nil {
		return err
	}
	defer leave()
	return do()
}

func (s *Semaphores) join(key string) *waitingLine {
	s.mu.Lock()
	defer s.mu.Unlock()
	line := s.queues[key]
	if line == nil {
		line = &waitingLine{slots: make(chan struct{}, s.atOnce)}
		s.queues[key] = line
	}
	if line.members-s.atOnce == s.waiting {
		return nil
	}
	line.members++
	return line
}

func (s *Semaphores) quit(key string, line *waitingLine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if line.members--; line.members == 0 {
		delete(s.queues, key)
	}
}
