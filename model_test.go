package ration_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// The model is a plain, slow scheduler that recomputes everything from a list of calls. Time is in whole
// milliseconds, and a run is too short for a loan to be forced.

type callState int32

const (
	waiting callState = iota
	running
	finished
	refusedCancelled
	refusedInvalid
	refusedFull
	refusedLate
)

type modelCall struct {
	key                            string // "" is no key
	weight, priority, seq, arrived int
	queued, deadline               int // a deadline of 0 is none
	state                          callState
	task                           bool // it was submitted

	// A call from the background of a running one stands just behind it.
	place    [2]int // its seq, or that call's and its number among that call's children
	children int
	ctx      atomic.Pointer[context.Context] // once it runs

	actual  atomic.Int32 // what the real limiter did with it
	release chan struct{}
	cancel  func()
	future  *ration.Future[int]
}

type modelBounds struct {
	limit  int
	paused bool
	rate   int // per ratePeriod; 0 is none
	starts []int
}

const ratePeriod, agingStep = 3, 2

type model struct {
	bounds         map[string]*modelBounds // "" is the total
	calls          []*modelCall
	now, agingFrom int
	aging          bool
}

func (m *model) String() (s string) {
	for key, b := range m.bounds {
		s += fmt.Sprintf("%q: %+v\n", key, *b)
	}
	for _, c := range m.calls {
		s += fmt.Sprintf("%d: key %q, weight %d, priority %d, place %v, deadline %d, state %d, really %d\n",
			c.seq, c.key, c.weight, c.priority, c.place, c.deadline, c.state, c.actual.Load())
	}
	return s + fmt.Sprint("at ", m.now)
}

func (m *model) count(key string, state callState) (calls, slots int) {
	for _, c := range m.calls {
		if c.state == state && (key == "" || c.key == key) {
			calls, slots = calls+1, slots+c.weight
		}
	}
	return calls, slots
}

// load is the slots of c's own key, where calls without a key are a key to themselves.
func (m *model) load(c *modelCall) (slots int) {
	for _, other := range m.calls {
		if other.state == running && other.key == c.key {
			slots += other.weight
		}
	}
	return slots
}

func (m *model) opensAt(key string) int {
	if b := m.bounds[key]; b.rate > 0 && len(b.starts) >= b.rate {
		return b.starts[len(b.starts)-b.rate] + ratePeriod
	}
	return 0
}

func (m *model) open(key string) bool { return !m.bounds[key].paused && m.opensAt(key) <= m.now }

func (m *model) cannotStartInTime(c *modelCall) bool {
	return c.deadline > 0 && max(m.now, m.opensAt(""), m.opensAt(c.key)) >= c.deadline
}

func (m *model) fits(key string, c *modelCall) bool {
	_, held := m.count(key, running)
	return c.weight == 0 || held+c.weight <= m.bounds[key].limit
}

func (m *model) tooHeavy(c *modelCall) bool {
	return c.weight > min(m.bounds[""].limit, m.bounds[c.key].limit)
}

func (m *model) rank(c *modelCall) int {
	if m.aging {
		return c.priority - (c.arrived-m.agingFrom)/agingStep
	}
	return c.priority
}

func (m *model) next() *modelCall {
	line := slices.DeleteFunc(slices.Clone(m.calls), func(c *modelCall) bool { return c.state != waiting })
	slices.SortFunc(line, func(a, b *modelCall) int {
		return cmp.Or(m.rank(b)-m.rank(a), m.load(a)-m.load(b), slices.Compare(a.place[:], b.place[:]))
	})
	keyBlocked, totalBlocked := map[string]bool{}, false
	for _, c := range line {
		keyAllows := c.key == "" || m.open(c.key) && m.fits(c.key, c) || c.weight > m.bounds[c.key].limit
		switch {
		case c.weight == 0:
			if keyAllows {
				return c
			}
		case !keyAllows:
			keyBlocked[c.key] = true
		case keyBlocked[c.key] || totalBlocked:
		case m.fits("", c) || m.tooHeavy(c):
			return c
		default:
			totalBlocked = true
		}
	}
	return nil
}

func (m *model) dispatch() {
	for m.open("") {
		c := m.next()
		if c == nil {
			return
		}
		if m.tooHeavy(c) {
			c.state = refusedInvalid
			continue
		}
		c.state = running
		for _, key := range slices.Compact([]string{"", c.key}) {
			if b := m.bounds[key]; b.rate > 0 {
				b.starts = append(b.starts, m.now)
			}
		}
	}
}

func (m *model) add(c, parent *modelCall, maxQueue int) {
	if n, _ := m.count("", waiting); n == 0 {
		m.agingFrom = m.now
	}
	c.seq, c.arrived, c.queued = len(m.calls), m.now, m.now
	c.place = [2]int{c.seq, 0}
	if parent != nil {
		parent.children++
		c.place = [2]int{parent.seq, parent.children}
	}
	m.calls = append(m.calls, c)
	if m.tooHeavy(c) {
		c.state = refusedInvalid
	} else if m.cannotStartInTime(c) {
		c.state = refusedLate
	}
	m.dispatch()
	if n, _ := m.count("", waiting); c.state == waiting && n > maxQueue {
		m.shed(c, n > 2*maxQueue)
	}
}

func (m *model) shed(newcomer *modelCall, atTwiceTheBound bool) {
	line := slices.DeleteFunc(slices.Clone(m.calls), func(c *modelCall) bool { return c.state != waiting })
	onKey := map[string]int{}
	for _, c := range line {
		onKey[c.key]++
	}
	importance := func(a, b *modelCall) int { return cmp.Or(m.rank(a)-m.rank(b), onKey[b.key]-onKey[a.key]) }
	slices.SortFunc(line, func(a, b *modelCall) int { return cmp.Or(importance(a, b), slices.Compare(b.place[:], a.place[:])) })
	victim := line[slices.IndexFunc(line, func(c *modelCall) bool { return !c.task || c == newcomer })]
	if victim != newcomer || atTwiceTheBound || importance(line[0], newcomer) == 0 {
		victim.state = refusedFull
	}
}

// followEarlyRefusals lets the limiter choose when to refuse a waiter that it may refuse. It returns those that it
// did so for their deadline.
func (m *model) followEarlyRefusals() (late []*modelCall) {
	for _, c := range m.calls {
		switch actual := callState(c.actual.Load()); {
		case c.state != waiting:
		case c.deadline > 0 && actual == refusedLate:
			c.state, late = actual, append(late, c)
		case c.place[1] > 0 && actual == refusedInvalid && m.tooHeavy(c):
			c.state = actual
		}
	}
	return late
}

// hasTie reports whether a waiter that others may have been behind was refused while a rate is in force. Who gets the rate
// then depends on the order of events within one step, which the model does not see.
func (m *model) hasTie(late []*modelCall) bool {
	for _, b := range m.bounds {
		if b.rate > 0 {
			return slices.ContainsFunc(late, func(c *modelCall) bool { return c.weight > 0 })
		}
	}
	return false
}

func (c *modelCall) run(ctx context.Context) (int, error) {
	c.ctx.Store(&ctx)
	c.actual.Store(int32(running))
	<-c.release
	c.actual.Store(int32(finished))
	return 0, nil
}

func (c *modelCall) noteRefusal(err error) {
	for target, state := range map[error]callState{
		context.Canceled: refusedCancelled, ration.ErrInvalid: refusedInvalid, ration.ErrQueueFull: refusedFull,
		context.DeadlineExceeded: refusedLate,
	} {
		if errors.Is(err, target) {
			c.actual.Store(int32(state))
		}
	}
}

// A script is the source of every choice in a run.
type script []byte

func (s *script) pick(n int) (choice int) {
	if len(*s) > 0 {
		choice, *s = int((*s)[0])%n, (*s)[1:]
	}
	return choice
}

func checkAgainstModel(t *testing.T, s script) {
	keys := []string{"", "a", "b", "c"}
	limit, keyLimit, keyRate, maxQueue := 1+s.pick(6), 1+s.pick(4), s.pick(3)*2, []int{0, 5, 1000, 1000}[s.pick(4)]
	m := &model{bounds: map[string]*modelBounds{"": {limit: limit}}, aging: s.pick(3) == 0}
	for _, key := range keys[1:] {
		m.bounds[key] = &modelBounds{limit: keyLimit, rate: keyRate}
	}
	opts := []ration.LimiterOption{ration.KeyLimit(keyLimit), ration.MaxQueue(maxQueue), ration.KeyRate(cmp.Or(keyRate, ration.Unlimited), ratePeriod*ms)}
	if m.aging {
		opts = append(opts, ration.Aging(agingStep*ms))
	}
	if s.pick(4) == 0 {
		opts = append(opts, ration.Observe(func(ration.Event) {}))
	}
	l := ration.NewLimiter(limit, opts...)
	view := func(key string) *ration.Limiter {
		if key == "" {
			return l
		}
		return l.Key(key)
	}
	some := func(state callState) *modelCall {
		calls := slices.DeleteFunc(slices.Clone(m.calls), func(c *modelCall) bool { return c.state != state })
		if len(calls) == 0 {
			return nil
		}
		return calls[s.pick(len(calls))]
	}
	all, stop := context.WithCancel(t.Context())
	defer func() {
		stop()
		for _, c := range m.calls {
			if c.state != finished {
				close(c.release)
			}
		}
	}()

	for step := 0; len(s) > 0; step++ {
		op, key := s.pick(20), keys[s.pick(len(keys))]
		added := func() {}
		switch b := m.bounds[key]; {
		case op < 8:
			c := &modelCall{key: key, weight: []int{1, 1, 1, 1, 1, 0, 2, 3}[s.pick(8)], priority: s.pick(3), release: make(chan struct{})}
			c.task = op >= 4
			ctx, parent := all, some(running)
			if parent == nil || op > 1 || parent.weight == 0 || parent.task || parent.place[1] > 0 || m.aging {
				parent = nil
			} else {
				ctx = context.WithoutCancel(*parent.ctx.Load())
			}
			ctx, v := ration.WithPriority(ctx, c.priority), view(key).Weight(c.weight)
			if op%2 == 0 || parent != nil {
				ctx, c.cancel = context.WithCancel(ctx)
				context.AfterFunc(all, c.cancel)
			} else if patience := s.pick(24); patience > 0 && patience < 12 {
				c.deadline = m.now + patience
				ctx, c.cancel = context.WithTimeout(ctx, time.Duration(patience)*ms-1) // not just as a rate opens
			}
			added = func() { m.add(c, parent, maxQueue) }
			if !c.task {
				go func() { c.noteRefusal(errOf(ration.Do(ctx, v, c.run))) }()
			} else {
				var err error
				c.future, err = ration.NewPriorityQueue[int](v).Submit(ctx, ration.Task[int]{Run: c.run, OnError: c.noteRefusal})
				c.noteRefusal(err)
			}
		case op < 12:
			if c := some(running); c != nil {
				c.state = finished
				close(c.release)
			}
		case op == 12:
			if c := some(waiting); c != nil && c.cancel != nil {
				c.state = refusedCancelled
				c.cancel()
			} else if c != nil && c.future != nil {
				c.state = refusedCancelled
				require.True(t, c.future.Cancel())
			}
		case op == 13:
			if c := some(waiting); c != nil && c.future != nil {
				c.priority = s.pick(4)
				require.True(t, c.future.SetPriority(c.priority))
			}
		case op == 14:
			b.limit = 1 + s.pick(6)
			require.NoError(t, view(key).SetLimit(b.limit))
		case op == 15:
			if b.rate = s.pick(5); b.rate == 0 {
				b.starts = nil
			}
			require.NoError(t, view(key).SetRate(cmp.Or(b.rate, ration.Unlimited), ratePeriod*ms))
		case op == 16:
			if b.paused = s.pick(3) == 0; b.paused {
				view(key).Pause()
			} else {
				view(key).Resume()
			}
		default:
			m.now++
			time.Sleep(ms)
		}
		synctest.Wait()
		late := m.followEarlyRefusals()
		isTie := m.hasTie(late)
		added()
		m.dispatch()
		if isTie && slices.ContainsFunc(m.calls, func(c *modelCall) bool { return c.state != callState(c.actual.Load()) }) {
			return
		}
		for _, c := range late {
			require.True(t, m.cannotStartInTime(c) || c.deadline-m.now <= m.now-c.queued, "step %d: call %d was refused early", step, c.seq)
		}
		for _, c := range m.calls {
			require.False(t, c.state == waiting && c.deadline > 0 && c.deadline <= m.now, "step %d: call %d waits past its deadline", step, c.seq)
			if actual := callState(c.actual.Load()); c.state != actual {
				require.Equal(t, c.state, actual, "step %d, op %d: call %d of\n%s", step, op, c.seq, m)
			}
		}
		stats := view(key).Stats()
		calls, _ := m.count(key, waiting)
		_, slots := m.count(key, running)
		require.Equal(t, []int{m.bounds[key].limit, slots, calls}, []int{stats.Limit, stats.Running, stats.Waiting}, "step %d", step)
	}
}

func randomScript(seed uint64) []byte {
	s := make([]byte, 800)
	for i, r := 0, rand.New(rand.NewPCG(seed, 0)); i < len(s); i++ {
		s[i] = byte(r.Uint32())
	}
	return s
}

func TestSchedulerMatchesModel(t *testing.T) {
	for seed := range uint64(100) {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) { checkAgainstModel(t, randomScript(seed)) })
	}
}

func FuzzScheduler(f *testing.F) {
	for seed := range uint64(4) {
		f.Add(randomScript(1000 + seed))
	}
	f.Fuzz(func(t *testing.T, s []byte) {
		synctest.Test(t, func(t *testing.T) { checkAgainstModel(t, s[:min(len(s), 1000)]) })
	})
}
