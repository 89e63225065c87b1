package sched

import "slices"

// A Decision is the end of a wait: a Grant, or an error.
type Decision struct {
	Task     Task // nil for a blocked call
	Grant    Grant
	Err      error
	Priority int

	place Place
}

// An outbox holds decisions until the lock is released.
type outbox struct {
	blocked *blockedCall // the last to be decided, in a ring
	tasks   []Decision
}

func (o *outbox) empty() bool { return o.blocked == nil && len(o.tasks) == 0 }

// addBlocked and addTask return the decision to fill in.
func (o *outbox) addBlocked(b *blockedCall) *Decision {
	b.next = b
	if last := o.blocked; last != nil {
		b.next, last.next = last.next, b
	}
	o.blocked = b
	return &b.decision
}

func (o *outbox) addTask(task Task) *Decision {
	o.tasks = append(o.tasks, Decision{Task: task})
	return &o.tasks[len(o.tasks)-1]
}

// takeTasks is for a caller that will act on those decisions itself.
func (o *outbox) takeTasks() (all []Decision) {
	all, o.tasks = o.tasks, nil
	return all
}

// unlockAndDeliver empties the outbox, and acts on the decisions once the lock is released. If next is not nil, the
// first task that has started is stored there instead of getting a goroutine.
func (o *outbox) unlockAndDeliver(s *Scheduler, next *Decision) {
	last := o.blocked
	o.blocked = nil
	var tasks []Decision
	if len(o.tasks) == 1 { // the usual case, for which the outbox keeps its memory
		tasks = []Decision{o.tasks[0]}
		o.tasks = slices.Delete(o.tasks, 0, 1)
	} else if len(o.tasks) > 1 {
		tasks = o.takeTasks()
	}
	s.mu.Unlock()

	for last != nil {
		first := last.next
		if first == last {
			last = nil
		} else {
			last.next = first.next
		}
		first.wake()
	}
	var refused []Decision
	for i := range tasks {
		switch d := &tasks[i]; {
		case d.Err != nil:
			refused = append(refused, *d)
		case next != nil:
			*next, next = *d, nil
		default:
			go d.Task.Run(*d)
		}
	}
	if refused != nil {
		s.config.OnRefused(refused)
	}
}
