package sched

// A Decision is the end of a wait: a Grant, or an error.
type Decision struct {
	Task     Task // nil for a blocked call
	Grant    Grant
	Err      error
	Priority int

	place   Place
	blocked *blockedCall
}

// An outbox holds decisions until the lock is released.
type outbox struct{ decisions []Decision }

func (o *outbox) empty() bool    { return len(o.decisions) == 0 }
func (o *outbox) add(d Decision) { o.decisions = append(o.decisions, d) }

// take empties the outbox. It copies the decisions into few if they fit, so as to keep its own memory.
func (o *outbox) take(few []Decision) []Decision {
	all := o.decisions
	if len(all) > cap(few) {
		o.decisions = nil
		return all
	}
	few = append(few, all...)
	clear(all)
	o.decisions = all[:0]
	return few
}

// takeLast removes the last n decisions, for a caller that will act on them itself.
func (o *outbox) takeLast(n int) []Decision {
	kept := len(o.decisions) - n
	last := o.decisions[kept:]
	o.decisions = append([]Decision(nil), o.decisions[:kept]...)
	return last
}

// deliver acts on decisions, under no lock. If next is not nil, the first task that has started is stored there
// instead of getting a goroutine.
func deliver(decisions []Decision, next *Decision, onRefused func([]Decision)) {
	var refused []Decision
	for i := range decisions {
		switch d := &decisions[i]; {
		case d.blocked != nil:
			d.blocked.wake(d)
		case d.Err != nil:
			refused = append(refused, *d)
		case next != nil:
			*next, next = *d, nil
		default:
			go d.Task.Run(*d)
		}
	}
	if refused != nil {
		onRefused(refused)
	}
}
