package sched

import (
	"github.com/ration/ration/internal/container"
	"github.com/ration/ration/internal/control"
)

// The line is all the waiters, arranged so that finding the next to start is O(log n) in waiters and keys, however
// many keys are blocked.
type line struct {
	s *Scheduler

	ready       container.Heap[*waitQueue] // main queues whose key is open
	readyBypass container.Heap[*waitQueue]
	passedOver  container.Heap[*waitQueue] // queues that wait for their key, with borrowers behind them

	wakeups    alarms[*key]
	timeouts   alarms[*Waiter]
	totalOpens control.Time         // if the total's controllers are what stopped the last dispatch
	toSweep    container.Ring[*key] // keys that may have waiters who cannot start in time

	held      int          // waiters that are sitting out an outage, and so count towards no bound
	moves     int          // of waiters to lanes
	firstBeat control.Time // of Aging: when the line formed
	shedder   shedder
}

func (l *line) init(s *Scheduler) { l.s, l.totalOpens = s, control.Never }

func (l *line) nextWake() control.Time {
	return min(l.wakeups.next(), l.timeouts.next(), l.totalOpens)
}

func (l *line) setTotalOpens(at control.Time) { l.totalOpens = at }

// rank gives w a priority. w must not be in line.
func (l *line) rank(w *Waiter, priority int) {
	aging := l.s.config.Aging
	if aging > 0 && l.s.total.waiting == 0 {
		l.firstBeat = l.s.clock.now()
	}
	w.setPriority(priority, aging, l.firstBeat)
}

// add puts w in line. It cannot start before earliest. The caller refreshes w's key.
func (l *line) add(w *Waiter, protected bool, earliest control.Time) {
	s := l.s
	s.total.addWaiter(w, +1)
	w.key.addWaiter(w, +1)
	w.key.queues.home(w).entries.Add(&w.node)
	s.loans.fileClaims(w)
	if s.config.MaxQueue != Unlimited {
		l.shedder.add(w, protected)
	}
	if s.config.MaxQueueWait > 0 {
		w.extras().timeout = &container.Node[*Waiter]{Item: w}
		from := s.clock.now()
		if w.attempt() > 1 { // it may be sitting out its back-off in line
			from = max(from, earliest)
		}
		l.timeouts.set(w.extra.timeout, from.Add(s.config.MaxQueueWait))
	}
}

// remove takes w out of line. The caller refreshes w's key.
func (l *line) remove(w *Waiter) {
	s := l.s
	s.total.addWaiter(w, -1)
	w.key.addWaiter(w, -1)
	w.key.queues.home(w).entries.Remove(&w.node)
	l.setLane(w, nil)
	s.loans.unfileClaims(w)
	if s.config.MaxQueue != Unlimited {
		l.shedder.remove(w)
	}
	if s.config.MaxQueueWait > 0 {
		l.timeouts.set(w.extra.timeout, control.Never)
	}
}

// move changes the priority of a waiter in line. It keeps its arrival.
func (l *line) move(w *Waiter, priority int) {
	s, home := l.s, w.key.queues.home(w)
	home.entries.Remove(&w.node)
	s.loans.unfileClaims(w)
	w.setPriority(priority, s.config.Aging, l.firstBeat)
	home.entries.Add(&w.node)
	s.loans.fileClaims(w)
	if s.config.MaxQueue != Unlimited {
		l.shedder.reorder(w)
	}
	l.refresh(w.key)
}

// refresh must follow every change to k. It files k's queues as ready or not, and sets k's alarm.
func (l *line) refresh(k *key) {
	queues := &k.queues
	if k.waiting > 0 || queues.main.heap != nil || !queues.hasOnlyMain() || queues.alarm.Queued() {
		l.refreshQueues(queues)
	}
	l.s.keys.retire(k)
}

func (l *line) refreshQueues(queues *keyQueues) {
	for {
		wakeAt, moves := l.refreshQueue(&queues.main), l.moves
		if queues.bypass != nil {
			wakeAt = min(wakeAt, l.refreshQueue(&queues.bypass[0]), l.refreshQueue(&queues.bypass[1]))
		}
		for i := 0; i < len(queues.lanes); i++ { // it may grow meanwhile
			wakeAt = min(wakeAt, l.refreshQueue(queues.lanes[i]))
		}
		if l.moves == moves { // otherwise a lane that was already refreshed may have a new first waiter
			queues.dropEmptyLanes()
			l.wakeups.set(&queues.alarm, wakeAt)
			return
		}
	}
}

// judgeFirst returns the key's verdict on q's first waiter. It first moves those that are held back for a reason of
// their own to the lane for it.
func (l *line) judgeFirst(q *waitQueue) (verdict control.Verdict) {
	s, k := l.s, q.key
	for !q.empty() {
		w := q.first()
		verdict = s.admit(&k.pool, w, l.needOfFirst(q).key)
		if k.deadlines > 0 && verdict.Earliest != 0 && k.sweepIsDue(s.clock.now(), verdict.Earliest) {
			l.toSweep.Push(k)
		}
		if verdict.Lane == 0 || verdict.Lane == q.lane || verdict.Err != nil || q.isBypass() {
			break
		}
		if s.clock.reached(verdict.At) && !k.queues.hasLane(verdict.Lane) {
			break
		}
		q.entries.Remove(&w.node)
		l.setLane(w, k.queues.laneFor(verdict.Lane))
		w.lane().entries.Add(&w.node)
		l.moves++
	}
	return verdict
}

func (l *line) setLane(w *Waiter, lane *waitQueue) {
	if old := w.lane(); old == lane {
		return
	} else if old != nil && old.lane.IsHeld() {
		l.held--
	}
	if lane != nil && lane.lane.IsHeld() {
		l.held++
		if w.extra.timeout != nil {
			l.timeouts.set(w.extra.timeout, control.Never)
		}
	}
	w.setLane(lane)
}

// queued is the number of waiters that count towards MaxQueue.
func (l *line) queued() int { return l.s.total.waiting - l.held }

// refreshQueue returns when time alone will make q ready.
func (l *line) refreshQueue(q *waitQueue) (wakeAt control.Time) {
	verdict := l.judgeFirst(q)
	if q.empty() {
		q.fileIn(nil)
		return control.Never
	}
	s, k, w := l.s, q.key, q.first()
	// One that a lowered limit has left too heavy comes forward too, to be refused.
	open := s.clock.reached(verdict.At) || w.weight > k.limit
	switch {
	case verdict.Err != nil: // it needs no slot to be refused
		open = true
		q.fileIn(&l.readyBypass)
	case open && !q.isBypass():
		q.fileIn(&l.ready)
	case open:
		q.fileIn(&l.readyBypass)
	case !q.isBypass() && !q.lane.IsHeld() && !k.paused && k.queues.borrowersAreBehind(w) && !l.isToldToWait(k):
		q.fileIn(&l.passedOver)
	default:
		q.fileIn(nil)
	}
	if open {
		return control.Never
	}
	return verdict.At
}

func (l *line) isToldToWait(k *key) bool {
	return !k.controls.Empty() && k.controls.Learned(l.s.clock.now()).ResumesIn > 0
}

// needOfFirst is what q's first waiter must take for itself to start from q.
func (l *line) needOfFirst(q *waitQueue) need {
	first := q.entries.First().Item
	if group, ok := first.(*claimGroup); ok {
		return group.offered
	}
	return bestLoan(first.Waiter()).need
}

// next is the queue whose first waiter is to be decided now, or nil.
func (l *line) next() (best *waitQueue) {
	if !l.readyBypass.Empty() {
		best = l.readyBypass.First().Item
	}
	if l.ready.Empty() {
		return best
	}
	q, total := l.ready.First().Item, &l.s.total
	if best != nil && best.node.Before(&q.node) {
		return best
	}
	w := q.first()
	if fits(bestLoan(w).need.total, total.running, total.limit-l.reservedFrom(q)) || l.s.isTooHeavy(w) {
		return q
	}
	return best
}

// reservedFrom is how many slots of the total q's first waiter must leave free. Borrowers need nothing from the
// total, so they would take every opening of their key from a call ahead of them, unless its slots were kept ready.
func (l *line) reservedFrom(q *waitQueue) int {
	if l.passedOver.Empty() || l.passedOver.First().Rank < q.node.Rank {
		return 0
	}
	return l.passedOver.First().Item.first().weight
}

// isBehindOthers reports whether w, which has just joined the line, changes nothing about who starts next.
func (l *line) isBehindOthers(w *Waiter) bool {
	return len(w.claims()) == 0 && w.key.queues.home(w).entries.First() != &w.node
}

// isNext reports whether nobody is ahead of w for a slot of the total. w may have just left the line.
func (l *line) isNext(w *Waiter) bool { return l.ready.Empty() || l.ready.First().Seq == w.node.Seq }

// isContended reports whether somebody else would have to go on waiting if w started.
func (l *line) isContended(w *Waiter) bool {
	s, k := l.s, w.key
	if k.waiting == 1 && len(l.ready.Nodes())+len(l.readyBypass.Nodes()) <= 1 {
		return false
	}
	return k.controls.Rations() || s.total.controls.Rations() || !k.fits(k.wanted) || !s.total.fits(s.total.wanted)
}

// wakeKeys looks again at every key whose time has come.
func (l *line) wakeKeys() {
	for l.s.clock.reached(l.wakeups.next()) {
		l.refresh(l.wakeups.first())
	}
}

// timedOut is a waiter that has had MaxQueueWait, or nil.
func (l *line) timedOut() *Waiter {
	if !l.s.clock.reached(l.timeouts.next()) {
		return nil
	}
	return l.timeouts.first()
}

// nextToSweep is a key that may have waiters who cannot start in time, or nil.
func (l *line) nextToSweep() *key {
	if l.toSweep.Len() == 0 {
		return nil
	}
	return l.toSweep.Pop()
}

// waiters yields every waiter. The line must not change meanwhile.
func (l *line) waiters(yield func(*Waiter) bool) {
	for k := range l.s.keys.all {
		for w := range k.queues.waiters {
			if !yield(w) {
				return
			}
		}
	}
}
