package ration_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

var soakTime = flag.Duration("soak", 0, "keep TestSoak going with new seeds for this long")

func TestSoak(t *testing.T) {
	log.SetOutput(io.Discard) // where a batch that everybody left reports its panic
	defer log.SetOutput(os.Stderr)
	processors := []int{1, 2, 16}
	for _, n := range processors {
		t.Run(fmt.Sprint("GOMAXPROCS ", n), func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(n))
			var kept []*ration.Limiter // whatever they hold on to counts as a leak
			before, end := liveHeap(), time.Now().Add(*soakTime/time.Duration(len(processors)))
			seed := uint64(0)
			for ; seed < 40 || time.Now().Before(end); seed++ {
				synctest.Test(t, func(t *testing.T) { kept = append(kept[max(len(kept)-40, 0):], soak(t, uint64(n)<<32+seed)) })
				require.False(t, t.Failed(), "seed %d", seed)
			}
			assert.Less(t, liveHeap()-before, int64(2<<20))
			runtime.KeepAlive(kept)
			t.Log(seed, "seeds")
		})
	}
}

const soakRate, soakPeriod = 20, 7 * ms

var soakKeys = []string{"", "a", "b", "c"}

// A soaker makes random trees of calls, through every door, on one limiter.
type soaker struct {
	t               *testing.T
	l               *ration.Limiter
	limit, keyLimit int
	queue           *ration.PriorityQueue[int]
	lookup          func(context.Context, int) (int, error)
	detached        sync.WaitGroup

	starts   journal[time.Duration]
	began    time.Time
	resource map[string]*gauge // what the calls themselves use, by key; "" is the total

	// Tasks wait for their own goroutines only if forced loans can be seen, as those may exceed a limit.
	observed bool
	forced   atomic.Bool

	submitted, settled atomic.Int64
}

func soak(t *testing.T, seed uint64) *ration.Limiter {
	r := rand.New(rand.NewPCG(seed, 0))
	s := &soaker{t: t, limit: 2 + r.IntN(5), keyLimit: 2 + r.IntN(2), began: time.Now(), resource: map[string]*gauge{}}
	for _, key := range soakKeys {
		s.resource[key] = new(gauge)
	}
	opts, rated := []ration.LimiterOption{ration.KeyLimit(s.keyLimit)}, r.IntN(2) == 0
	if rated {
		opts = append(opts, ration.Rate(soakRate, soakPeriod))
	}
	var observed gauge
	for _, opt := range []ration.LimiterOption{
		ration.KeyRate(3, 2*ms), ration.Aging(3 * ms), ration.MaxQueue(1 + r.IntN(20)), ration.MaxQueueWait(15 * ms), ration.RetryBudget(0.2),
		ration.Adaptive(), ration.Breaker(), ration.KeyQuota(6, 3*ms),
	} {
		if r.IntN(5) == 0 {
			opts = append(opts, opt)
		}
	}
	if s.observed = r.IntN(3) == 0; s.observed {
		opts = append(opts, ration.Observe(func(e ration.Event) {
			observed.add(map[ration.EventKind]int{ration.Started: 1, ration.Finished: -1}[e.Kind])
			if e.Kind == ration.ForcedLoan {
				s.forced.Store(true)
			}
		}))
	}
	s.l = ration.NewLimiter(s.limit, opts...)
	s.queue = ration.NewPriorityQueue[int](s.l)
	var batches atomic.Uint64
	s.lookup = ration.Batch(func(ctx context.Context, keys []int) (map[int]int, error) {
		err := s.body(ctx, rand.New(rand.NewPCG(seed, batches.Add(1))), "", 1, 0)
		values := map[int]int{}
		for _, key := range keys {
			values[key] = -key
		}
		return values, err
	}, ration.BatchOptions[int]{MaxSize: 3, Wait: ms, Limiter: s.l, Retry: &soakPolicy})

	ctx, cancel := context.WithTimeout(t.Context(), 1000*time.Hour)
	defer cancel()
	for range 12 {
		s.detach(ctx, r.Uint64(), 3)
	}
	for range 10 {
		s.meddle(r)
	}
	s.detached.Wait()
	require.NoError(t, s.queue.Shutdown(ctx))
	require.NoError(t, ctx.Err(), "something hung, with seed %d", seed)
	time.Sleep(time.Hour) // a batch that everybody left may still be running

	assert.Equal(t, s.submitted.Load(), s.settled.Load(), "each task ends exactly once")
	assert.Zero(t, observed.running())
	for key := range s.resource {
		assertIdle(t, s.view(key))
	}
	if rated {
		assertRate(t, s.starts.all(), soakRate, soakPeriod)
	}
	return s.l
}

var soakPolicy = ration.RetryPolicy{Attempts: 3, Backoff: ration.Fixed(ms), Hedge: 0.5}

func (s *soaker) view(key string) *ration.Limiter {
	if key == "" {
		return s.l
	}
	return s.l.Key(key)
}

func nap(r *rand.Rand, most int) { time.Sleep(time.Duration(r.IntN(most+1)) * ms) }

func (s *soaker) meddle(r *rand.Rand) {
	nap(r, 10)
	switch key := soakKeys[r.IntN(len(soakKeys))]; r.IntN(5) {
	case 0:
		s.queue.Clear()
	case 1, 2:
		s.view(key).Pause()
		nap(r, 5)
		s.view(key).Resume()
	default:
		assert.NoError(s.t, s.view(key).SetLimit(1+r.IntN(map[bool]int{true: s.limit, false: s.keyLimit}[key == ""])))
	}
}

func (s *soaker) detach(ctx context.Context, seed uint64, depth int) {
	s.detached.Go(func() { s.call(ctx, seed, depth) })
}

// call survives whatever its task does, so that any task may panic or exit.
func (s *soaker) call(ctx context.Context, seed uint64, depth int) {
	r := rand.New(rand.NewPCG(seed, 1))
	nap(r, 2)
	ctx = ration.WithPriority(ctx, r.IntN(3))
	if r.IntN(6) == 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Duration(r.IntN(20))*ms)
		defer cancel()
	}
	if r.IntN(4) == 0 {
		var settle func(int)
		ctx, settle = ration.WithCost(ctx, r.IntN(7))
		defer settle(r.IntN(7))
	}
	key, weight := soakKeys[r.IntN(len(soakKeys))], []int{0, 1, 1, 1, 1, 2}[r.IntN(6)]
	view, door := s.view(key).Weight(weight), r.IntN(9)
	var attempts atomic.Uint64
	fn := func(ctx context.Context) error {
		return s.body(ctx, rand.New(rand.NewPCG(seed, 1+attempts.Add(1))), key, weight, depth)
	}
	_, err := ration.AllSettled(context.WithoutCancel(ctx), []ration.Func[int]{ration.Recover(asFunc(func(context.Context) error {
		switch door {
		case 0, 1:
			return do(ctx, view, fn)
		case 2:
			return errOf(ration.Wrap(ignoringInput(fn), view, &soakPolicy)(ctx, 0))
		case 3:
			return errOf(ration.Sequence(ignoringInput(fn), sequenceOptions{Limiter: view, Retry: soakPolicy, Wait: ration.Fixed(0), ContinueParallel: true})(ctx, upTo(2)))
		case 4:
			got, err := s.lookup(ctx, 1+r.IntN(4))
			assert.True(s.t, err != nil || got < 0)
			return err
		case 5:
			return s.fetch(ctx, r, view, fn)
		}
		return s.submit(ctx, r, key, weight, fn)
	}))}, 1)
	if p, ok := errors.AsType[*ration.PanicError](err); ok {
		assert.Same(s.t, errBoom, p.Value, "%s", p.Stack)
	}
}

func (s *soaker) submit(ctx context.Context, r *rand.Rand, key string, weight int, fn work) error {
	var ends atomic.Int32
	end := func() { assert.EqualValues(s.t, 1, ends.Add(1)); s.settled.Add(1) }
	task := ration.Task[int]{Run: ration.Recover(asFunc(fn)), Key: key, Weight: weight, OnSuccess: func(int) { end() }, OnError: func(error) { end() }}
	if r.IntN(2) == 0 {
		task.Retry = &soakPolicy
	}
	f, err := s.queue.Submit(ctx, task)
	if err != nil {
		return err
	}
	s.submitted.Add(1)
	switch nap(r, 1); r.IntN(6) {
	case 0:
		f.Cancel()
	case 1:
		f.SetPriority(r.IntN(5))
	case 2:
		s.detached.Go(func() { <-f.Done() })
		return nil
	}
	s.detached.Go(func() { <-f.Done() })
	return await(ctx, f)
}

func (s *soaker) fetch(ctx context.Context, r *rand.Rand, view *ration.Limiter, fn work) error {
	tr := &ration.Transport{Limiter: view, Retry: soakPolicy, Base: base(func(req *http.Request) (*http.Response, error) {
		if fn(req.Context()) != nil {
			return reply(429, text("busy")), nil
		}
		return reply(200, text("ok")), nil
	})}
	resp, err := tr.RoundTrip(request(ctx, "GET", nil))
	if err != nil {
		return err
	}
	if nap(r, 2); r.IntN(2) == 0 {
		return resp.Body.Close()
	}
	return errOf(io.ReadAll(resp.Body))
}

// use occupies the resource for a while.
func (s *soaker) use(r *rand.Rand, key string, weight int) {
	count := func(slots int) {
		s.resource[""].add(slots)
		if key != "" {
			s.resource[key].add(slots)
		}
	}
	count(weight)
	// Without an observer, all that is known is that no loan is forced in the first second.
	if !s.forced.Load() && (s.observed || time.Since(s.began) < time.Second) {
		assert.LessOrEqual(s.t, s.resource[""].running(), s.limit)
		assert.True(s.t, key == "" || s.resource[key].running() <= s.keyLimit)
	}
	nap(r, 3)
	count(-weight)
}

// nest makes calls inside a task, in one of the ways that programs do.
func (s *soaker) nest(ctx context.Context, r *rand.Rand, children, depth int, use func()) {
	seed := r.Uint64()
	child := func(ctx context.Context, i int) error {
		s.call(ctx, seed+uint64(i), depth-1)
		return nil
	}
	switch style := r.IntN(8); {
	case style == 0:
		s.detach(context.WithoutCancel(ctx), seed, depth-1)
	case style == 1 && s.observed:
		var wg sync.WaitGroup
		for i := range children {
			wg.Go(func() { _ = child(ctx, i) })
		}
		wg.Wait()
	case style == 2:
		for range ration.Stream(ctx, slices.Values(upTo(children)), 2, valued(child)) {
			use()
		}
	default:
		_ = fanOuts[r.IntN(len(fanOuts))].run(ctx, children, 2, child)
	}
}

// body is one attempt's work. It uses the resource itself, before and after any nested calls.
func (s *soaker) body(ctx context.Context, r *rand.Rand, key string, weight, depth int) error {
	s.starts.add(time.Since(s.began))
	use := func() { s.use(r, key, weight) }
	use()
	for range 2 {
		if children := r.IntN(5) - 1; depth > 0 && children > 0 {
			s.nest(ctx, r, children, depth, use)
			use()
		}
	}
	switch r.IntN(30) {
	case 0:
		explode()
	case 1:
		runtime.Goexit()
	case 2, 3:
		return errOther
	case 4, 5:
		return ration.Throttled(errOther, time.Duration(r.IntN(2))*ms)
	}
	return nil
}
