package rationgrpc

import (
	"context"
	"sync"

	"github.com/ration/ration/internal/adapter"
)

// activity tells the limiter whether anybody is using a stream. One that stays idle may be waiting for its task, which is
// how a deadlock is found.
type activity struct {
	mu      sync.Mutex
	users   int             // goroutines that are inside the stream's methods
	attempt context.Context // the latest
}

func (a *activity) follow(attempt context.Context) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.attempt = attempt
	if a.users == 0 {
		adapter.ToggleIdle(attempt)
	}
}

func (a *activity) enter() *activity {
	a.add(+1)
	return a
}

func (a *activity) leave() { a.add(-1) }

func (a *activity) add(users int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	wasIdle := a.users == 0
	a.users += users
	if a.attempt != nil && wasIdle != (a.users == 0) {
		adapter.ToggleIdle(a.attempt)
	}
}
