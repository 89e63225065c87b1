package ration_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func eachNesting(t *testing.T, test func(t *testing.T, outer, inner door)) {
	for _, outer := range doors {
		for _, inner := range doors {
			if outer.lends {
				bubble(t, inner.name+" in "+outer.name, func(t *testing.T) { test(t, outer, inner) })
			}
		}
	}
}

// nested calls fn through l, once every other task has had time to take its slot.
func (d door) nested(l *ration.Limiter, fn work) work {
	return func(ctx context.Context) error { time.Sleep(ms); return d.call(ctx, l, fn) }
}

func TestEverySlotHolderMayNest(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		for _, limit := range []int{1, 4} {
			l := ration.NewLimiter(limit, ration.KeyLimit(limit))
			for _, views := range [][2]*ration.Limiter{{l, l}, {l, l.Key("a")}, {l.Key("a"), l.Key("a")}, {l.Key("a"), l.Key("b")}} {
				var g gauge
				c := crowd{t: t, door: outer}
				c.startMany(12, views[0], outer.nested(views[1], inner.nested(views[1], func(context.Context) error {
					assert.LessOrEqual(t, l.Stats().Running, limit)
					g.during(ms)
					return nil
				})))
				c.Wait()
				assert.Equal(t, limit, g.peak())
				assertIdle(t, l)
			}
		}
	})
}

func TestASlotIsLentToOneCallAtATime(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		for _, limit := range []int{1, 3} {
			l, start := ration.NewLimiter(limit), time.Now()
			var g gauge
			require.NoError(t, outer.call(t.Context(), l, func(ctx context.Context) error {
				return errOf(ration.Map(ctx, upTo(12), 12, valued(func(ctx context.Context, i int) error {
					return inner.call(ctx, l.Key(strconv.Itoa(i%4)), g.lasting(time.Second))
				})))
			}))
			assert.Equal(t, limit, g.peak())
			assert.Equal(t, time.Duration(12/limit)*time.Second, time.Since(start))
		}
	})
}

func TestALentSlotIsHeldUntilBothHaveEnded(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		l := ration.NewLimiter(3)
		c := crowd{t: t, door: inner}
		require.NoError(t, outer.call(t.Context(), l.Weight(3), func(ctx context.Context) error {
			c.Go(func() { assert.NoError(t, inner.call(context.WithoutCancel(ctx), l, lasting(time.Second))) })
			time.Sleep(ms)
			assert.Equal(t, 3, l.Stats().Running)
			return nil
		}))
		assert.Equal(t, 1, l.Stats().Running, "the child keeps what it needs")
		c.Wait()
		assertIdle(t, l)
	})
}

func TestAnEndedTaskLendsNothing(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		l := ration.NewLimiter(1)
		var stale context.Context
		require.NoError(t, outer.call(t.Context(), l, func(ctx context.Context) error { stale = context.WithoutCancel(ctx); return nil }))
		time.AfterFunc(time.Second, occupy(t, l).Release)
		var starts journal[time.Duration]
		require.NoError(t, inner.call(stale, l, timing(&starts)))
		assert.Equal(t, []time.Duration{time.Second}, starts.all())
	})
}

func TestNestedCallsStillObeyKeysAndRates(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		l := ration.NewLimiter(2, ration.KeyLimit(1), ration.Rate(2, time.Second))
		time.AfterFunc(5*time.Second, occupy(t, l.Key("full")).Release)
		var starts journal[time.Duration]
		note := timing(&starts)
		require.NoError(t, outer.call(t.Context(), l, func(ctx context.Context) error {
			return ration.Run(ctx, 2,
				func(ctx context.Context) error { return inner.call(ctx, l.Key("full"), note) },
				inner.nested(l.Key("open"), note))
		}))
		assert.Equal(t, []time.Duration{time.Second, 5 * time.Second}, starts.all())
	})
}

func TestAHeavierChildPassesACallThatWaitsForItsParent(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		l := ration.NewLimiter(4)
		time.AfterFunc(time.Second, occupy(t, l.Weight(3)).Release)
		c := crowd{t: t, door: outer}
		c.start(t.Context(), l, inner.nested(l.Weight(3), func(context.Context) error {
			assert.Equal(t, 3, l.Stats().Running)
			return nil
		}))
		c.start(t.Context(), l.Weight(4), succeed)
		c.Wait()
		assertIdle(t, l)
	})
}

func TestAQueuedChildBorrowsOnlyWhileItsParentWaits(t *testing.T) {
	waits := map[string]func(context.Context, *ration.PriorityQueue[int], *ration.Future[int]) error{
		"Future.Wait": func(ctx context.Context, _ *ration.PriorityQueue[int], f *ration.Future[int]) error {
			return errOf(f.Wait(ctx))
		},
		"Wait": func(ctx context.Context, q *ration.PriorityQueue[int], _ *ration.Future[int]) error {
			return q.Wait(ctx)
		},
		"Shutdown": func(ctx context.Context, q *ration.PriorityQueue[int], _ *ration.Future[int]) error {
			return q.Shutdown(ctx)
		},
	}
	for name, wait := range waits {
		bubble(t, name, func(t *testing.T) {
			l := ration.NewLimiter(1)
			q := ration.NewPriorityQueue[int](l)
			var starts journal[time.Duration]
			require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
				child := submit(t, ctx, q, timing(&starts))
				l.Pause()
				brief, cancel := context.WithTimeout(ctx, ms)
				defer cancel()
				assert.Error(t, errOf(child.Wait(brief)))
				l.Resume()
				time.Sleep(999 * ms)
				return wait(ctx, q, child)
			}))
			assert.Equal(t, []time.Duration{time.Second}, starts.all())
		})
	}
}

func TestOnlyTheSameLimiterLends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := ration.NewLimiter(1), ration.NewLimiter(1)
		d := door{call: do}
		require.NoError(t, do(t.Context(), a, d.nested(b, d.nested(a, func(context.Context) error {
			assert.Equal(t, 1, a.Stats().Running)
			assert.Equal(t, 1, b.Stats().Running)
			return nil
		}))))
	})
}

// spawn runs fn on a queue of its own.
func spawn(t *testing.T, ctx context.Context, l *ration.Limiter, fn work) *ration.Future[int] {
	return submit(t, ctx, ration.NewPriorityQueue[int](l), fn)
}

func await(ctx context.Context, f *ration.Future[int]) error { return errOf(f.Wait(ctx)) }

// patient turns a hang into DeadlineExceeded.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	t.Cleanup(cancel)
	return ctx
}

func TestEveryTaskThatWaitsForAFutureLends(t *testing.T) {
	bubble(t, "dependency at limit 1", func(t *testing.T) {
		l := ration.NewLimiter(1)
		assert.NoError(t, do(patient(t), l, func(ctx context.Context) error {
			shared := spawn(t, ctx, l, succeed)
			user := spawn(t, ctx, l, func(ctx context.Context) error { time.Sleep(2 * ms); return await(ctx, shared) })
			return ration.Run(ctx, 2,
				func(ctx context.Context) error { return await(ctx, user) },
				func(ctx context.Context) error { time.Sleep(ms); return await(ctx, shared) })
		}))
	})
	bubble(t, "the second waiter holds the key", func(t *testing.T) {
		l, ctx := ration.NewLimiter(4, ration.KeyLimit(1)), patient(t)
		var shared *ration.Future[int]
		assert.NoError(t, do(ctx, l.Key("a"), func(inA context.Context) error {
			shared = spawn(t, inA, l.Key("a"), succeed)
			go do(ctx, l.Key("b"), func(inB context.Context) error { return await(inB, shared) })
			time.Sleep(ms)
			return await(inA, shared)
		}))
	})
}

func TestALoanGoesToTheKeyWithFewestSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(3)
		busy, _ := l.Key("busy").Weight(2).TryAcquire()
		defer busy.Release()
		var order journal[string]
		call := func(key string, after time.Duration) func(context.Context) error {
			return func(ctx context.Context) error {
				time.Sleep(after)
				return do(ctx, l.Key(key), func(context.Context) error { order.add(key); time.Sleep(time.Second); return nil })
			}
		}
		require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			return ration.Run(ctx, 3, call("first", 0), call("busy", ms), call("idle", 2*ms))
		}))
		assert.Equal(t, []string{"first", "idle", "busy"}, order.all())
	})
}

func TestANestedCallKeepsItsPriorityUnderASaturatedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := ration.NewLimiter(10, ration.KeyLimit(1), ration.Rate(1, time.Second)), time.Now()
		l.Key("paused").Pause()
		q := ration.NewPriorityQueue[int](l)
		var started time.Duration
		require.NoError(t, do(t.Context(), l.Key("a"), func(ctx context.Context) error {
			ctx, cancel := context.WithCancel(ration.WithPriority(ctx, 9))
			defer cancel()
			go do(ctx, l.Key("a"), lasting(1500*ms)) // borrows from 1 s to 2.5 s
			time.Sleep(1100 * ms)
			go do(ctx, l.Key("paused"), succeed)
			time.Sleep(ms)
			for range 100 {
				submit(t, t.Context(), q, succeed) // priority 0
			}
			return do(ctx, l.Key("a"), func(context.Context) error { started = time.Since(start); return nil })
		}))
		assert.Equal(t, 3*time.Second, started)
		q.Clear()
	})
}

func TestWaitWithADeadContextLendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		var ran atomic.Bool
		var child *ration.Future[int]
		require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			child = spawn(t, ctx, l, func(context.Context) error { ran.Store(true); return nil })
			dead, cancel := context.WithCancel(ctx)
			cancel()
			_ = await(dead, child)
			synctest.Wait()
			assert.False(t, ran.Load(), "the child ran beside its parent at limit 1")
			return nil
		}))
		<-child.Done()
	})
}

func TestNestedCallsDoNotStarveADirectCallOnTheirKey(t *testing.T) {
	for name, opt := range map[string]ration.LimiterOption{"KeyLimit": ration.KeyLimit(2), "KeyRate": ration.KeyRate(2, time.Second)} {
		for priority, within := range map[int]time.Duration{1: 2 * time.Second, 0: 5 * time.Second} {
			bubble(t, name, func(t *testing.T) {
				l := ration.NewLimiter(6, opt)
				var feeders sync.WaitGroup
				for range 8 {
					feeders.Go(func() {
						for range 10 {
							assert.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
								defer time.Sleep(ms)
								return do(ctx, l.Key("host"), lasting(900*ms))
							}))
						}
					})
				}
				time.Sleep(1500 * ms)
				var starts journal[time.Duration]
				require.NoError(t, do(ration.WithPriority(t.Context(), priority), l.Key("host"), timing(&starts)))
				assert.LessOrEqual(t, starts.all()[0], within)
				feeders.Wait()
			})
		}
	}
}
