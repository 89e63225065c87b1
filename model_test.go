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

// The model is a plain, slow scheduler that recomputes everything from a list of calls. Time is in whole seconds.

type callState int32

const (
	waiting callState = iota
	running
	finished
	refusedCancelled
	refusedInvalid
	refusedFull
)

type modelCall struct {
	key                            string // "" is no key
	weight, priority, seq, arrived int
	state                          callState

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

func (m *model) open(key string) bool {
	b := m.bounds[key]
	return !b.paused && (b.rate == 0 || len(b.starts) < b.rate || b.starts[len(b.starts)-b.rate]+ratePeriod <= m.now)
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
		return cmp.Or(m.rank(b)-m.rank(a), m.load(a)-m.load(b), a.seq-b.seq)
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

func (m *model) add(c *modelCall, maxQueue int) {
	if n, _ := m.count("", waiting); n == 0 {
		m.agingFrom = m.now
	}
	c.seq, c.arrived = len(m.calls), m.now
	m.calls = append(m.calls, c)
	if m.tooHeavy(c) {
		c.state = refusedInvalid
	}
	m.dispatch()
	if n, _ := m.count("", waiting); c.state == waiting && n > maxQueue {
		c.state = refusedFull
	}
}

func (c *modelCall) run(context.Context) (int, error) {
	c.actual.Store(int32(running))
	<-c.release
	c.actual.Store(int32(finished))
	return 0, nil
}

func (c *modelCall) noteRefusal(err error) {
	for target, state := range map[error]callState{
		context.Canceled: refusedCancelled, ration.ErrInvalid: refusedInvalid, ration.ErrQueueFull: refusedFull,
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
	opts := []ration.LimiterOption{ration.KeyLimit(keyLimit), ration.MaxQueue(maxQueue), ration.KeyRate(cmp.Or(keyRate, ration.Unlimited), ratePeriod*time.Second)}
	if m.aging {
		opts = append(opts, ration.Aging(agingStep*time.Second))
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
		switch b := m.bounds[key]; {
		case op < 8:
			c := &modelCall{key: key, weight: []int{1, 1, 1, 1, 1, 0, 2, 3}[s.pick(8)], priority: s.pick(3), release: make(chan struct{})}
			m.add(c, maxQueue)
			ctx, v := ration.WithPriority(all, c.priority), view(key).Weight(c.weight)
			if op%2 == 0 {
				ctx, c.cancel = context.WithCancel(ctx)
			}
			if op < 4 {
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
			require.NoError(t, view(key).SetRate(cmp.Or(b.rate, ration.Unlimited), ratePeriod*time.Second))
		case op == 16:
			if b.paused = s.pick(3) == 0; b.paused {
				view(key).Pause()
			} else {
				view(key).Resume()
			}
		default:
			m.now++
			time.Sleep(time.Second)
		}
		m.dispatch()
		synctest.Wait()
		for _, c := range m.calls {
			if actual := callState(c.actual.Load()); c.state != actual {
				require.Equal(t, c.state, actual, "step %d, op %d: call %d", step, op, c.seq)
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
