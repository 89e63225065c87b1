package ration_test

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ration/ration"
)

// These tests are about holders that go on working while they have nested calls. They measure at the resource.

func eachLender(t *testing.T, test func(*testing.T, door)) {
	eachDoor(t, func(t *testing.T, d door) {
		if d.lends {
			test(t, d)
		}
	})
}

func countingForcedLoans(count *atomic.Int64) ration.LimiterOption {
	return ration.Observe(func(e ration.Event) {
		if e.Kind == ration.ForcedLoan {
			count.Add(1)
		}
	})
}

// runChains has each task start the next with a go statement, and then work.
func runChains(t *testing.T, d door, l *ration.Limiter, chains, length int, work work) {
	var wg sync.WaitGroup
	var start func(ctx context.Context, left int)
	start = func(ctx context.Context, left int) {
		wg.Go(func() {
			assert.NoError(t, d.call(ctx, l, func(ctx context.Context) error {
				if left > 1 {
					start(context.WithoutCancel(ctx), left-1)
				}
				return work(ctx)
			}))
		})
	}
	for range chains {
		start(t.Context(), length)
	}
	wg.Wait()
}

func TestACallFromAnotherGoroutineWaitsForASlotOfItsOwn(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		for _, l := range []*ration.Limiter{ration.NewLimiter(4), ration.NewLimiter(9, ration.KeyLimit(4)).Key("k")} {
			var g gauge
			start := time.Now()
			runChains(t, d, l, 4, 100, g.lasting(200*ms))
			assert.Equal(t, 4, g.peak())
			assert.Equal(t, 20*time.Second, time.Since(start))
		}
	})
}

func TestRecentLongRunsAreNotTakenForAStall(t *testing.T) {
	eachLender(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(2)
		var g gauge
		require.NoError(t, d.call(t.Context(), l, lasting(5*time.Second)))
		runChains(t, d, l, 2, 10, g.lasting(8*time.Second))
		assert.Equal(t, 2, g.peak())
	})
}

func TestEachDeeperForcedLoanWaitsTwiceAsLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var starts journal[time.Duration]
		note := timing(&starts)
		runChains(t, door{call: do}, ration.NewLimiter(1), 1, 5, func(ctx context.Context) error {
			defer time.Sleep(time.Hour)
			return note(ctx)
		})
		assert.Equal(t, seconds(0, 1, 3, 7, 15), starts.all())
	})
}

func TestAnotherLimitersTaskDoesNotPassForTheHolder(t *testing.T) {
	other := ration.NewLimiter(9)
	for name, background := range map[string]func(outer context.Context, call work) error{
		"Do": func(outer context.Context, call work) error { return do(outer, other, call) },
		"Do, outer context": func(outer context.Context, call work) error {
			return do(outer, other, func(context.Context) error { return call(outer) })
		},
		"Run": func(outer context.Context, call work) error { return ration.Run(outer, 1, call) },
		"Task, outer context": func(outer context.Context, call work) error {
			return await(outer, spawn(t, outer, other, func(context.Context) error { return call(outer) }))
		},
	} {
		bubble(t, name, func(t *testing.T) {
			l := ration.NewLimiter(1)
			var g gauge
			var wg sync.WaitGroup
			require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
				wg.Go(func() {
					assert.NoError(t, background(ctx, func(ctx context.Context) error { return do(ctx, l, g.lasting(ms)) }))
				})
				g.during(500 * ms)
				return nil
			}))
			wg.Wait()
			assert.Equal(t, 1, g.peak())
		})
	}
}

func TestABackgroundCallWaitsInItsParentsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		var order journal[string]
		c := crowd{t: t, door: door{call: do}}
		require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			c.start(t.Context(), l, order.noting("later"))
			c.start(ctx, l, order.noting("first child"))
			c.start(ctx, l, order.noting("second child"))
			return nil
		}))
		c.Wait()
		assert.Equal(t, []string{"first child", "second child", "later"}, order.all())
	})
}

func TestChainsOfBackgroundCallsStarveNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(4)
		var starts journal[time.Duration]
		c := crowd{t: t, door: door{call: do}}
		time.AfterFunc(time.Second, func() { c.start(t.Context(), l, timing(&starts)) })
		runChains(t, c.door, l, 3, 100, lasting(100*ms))
		assert.Less(t, starts.all()[0], time.Second)
	})
}

func TestHeavyBackgroundCallsAllRun(t *testing.T) {
	eachLender(t, func(t *testing.T, d door) {
		for _, takes := range []time.Duration{100 * ms, 3 * time.Second} {
			l := ration.NewLimiter(4)
			var children gauge
			c := crowd{t: t, door: d}
			c.startMany(100, l, func(ctx context.Context) error {
				c.Go(func() { assert.NoError(t, do(context.WithoutCancel(ctx), l.Weight(2), children.lasting(takes))) })
				time.Sleep(takes)
				return nil
			})
			c.Wait()
			assert.Equal(t, 100, children.started())
			assert.Equal(t, 2, children.peak())
		}
	})
}

func TestErrgroupInsideATaskNeverHangs(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		var forced atomic.Int64
		l := ration.NewLimiter(4, ration.KeyLimit(2), countingForcedLoans(&forced))
		for name, c := range map[string]struct {
			parent, child func(i int) *ration.Limiter
			most          int
		}{
			"same":    {func(int) *ration.Limiter { return l }, func(int) *ration.Limiter { return l }, 4},
			"heavier": {func(int) *ration.Limiter { return l }, func(int) *ration.Limiter { return l.Weight(2) }, 2},
			"crossed keys": {
				func(i int) *ration.Limiter { return l.Key(strconv.Itoa(i % 2)) },
				func(i int) *ration.Limiter { return l.Key(strconv.Itoa(1 - i%2)) }, 4,
			},
		} {
			var g gauge
			start := time.Now()
			_, err := ration.Map(t.Context(), upTo(12), 12, valued(func(ctx context.Context, i int) error {
				return outer.call(ctx, c.parent(i), func(ctx context.Context) error {
					time.Sleep(ms)
					group, ctx := errgroup.WithContext(ctx)
					for range 3 {
						group.Go(func() error { return inner.call(ctx, c.child(i), g.lasting(10*ms)) })
					}
					return group.Wait()
				})
			}))
			require.NoError(t, err, name)
			assert.LessOrEqual(t, g.peak(), c.most, name)
			assert.Less(t, time.Since(start), 40*time.Second, "%s: stalls must not lengthen each other", name)
			assert.Positive(t, forced.Swap(0), name)
		}
	})
}

func TestAStallOnOneKeyEndsWhileOthersAreBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(4, ration.KeyLimit(1))
		c := crowd{t: t, door: door{call: do}}
		c.startMany(100, l.Key("busy"), lasting(100*ms))
		var starts journal[time.Duration]
		require.NoError(t, do(t.Context(), l.Key("a"), func(ctx context.Context) error {
			var group errgroup.Group
			group.Go(func() error { return do(ctx, l.Key("a"), timing(&starts)) })
			return group.Wait()
		}))
		assert.Equal(t, seconds(1), starts.all())
		c.Wait()
	})
}

func TestAHolderThatStopsWaitingGetsASlotBackFirst(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T, *ration.Limiter, work) work{
		"Batch": func(_ *testing.T, l *ration.Limiter, fn work) work {
			return func(ctx context.Context) error { return batchOfOne(ctx, l, nil, fn) }
		},
		"Future.Wait": func(t *testing.T, l *ration.Limiter, fn work) work {
			return func(ctx context.Context) error { return await(ctx, spawn(t, t.Context(), l, fn)) }
		},
		"Wait": func(t *testing.T, l *ration.Limiter, fn work) work {
			return func(ctx context.Context) error {
				q := ration.NewPriorityQueue[int](l)
				submit(t, t.Context(), q, fn)
				return q.Wait(ctx)
			}
		},
	} {
		bubble(t, name, func(t *testing.T) {
			l := ration.NewLimiter(4)
			var g gauge
			var resumed journal[time.Duration]
			wait, note := prepare(t, l, g.lasting(5*time.Second)), timing(&resumed)
			time.AfterFunc(time.Second, occupy(t, l).Release)
			c := crowd{t: t, door: door{call: do}}
			c.startMany(3, l, func(ctx context.Context) error {
				time.Sleep(ms)
				brief, cancel := context.WithTimeout(ctx, 10*ms)
				defer cancel()
				assert.ErrorIs(t, wait(brief), context.DeadlineExceeded)
				defer g.during(time.Minute)
				return note(ctx)
			})
			c.Wait()
			assert.Equal(t, 4, g.peak())
			assert.Equal(t, []time.Duration{time.Second, 5001 * ms, 5001 * ms}, resumed.all())
		})
	}
}

func TestALoopBodyAndAnIteratorKeepTheirSlot(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(1)
		var g gauge
		start := time.Now()
		task := func(ctx context.Context, _ int) error { return d.call(ctx, l, g.lasting(10*ms)) }
		require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			for _, err := range ration.Stream(ctx, slices.Values(upTo(20)), 3, valued(task)) {
				require.NoError(t, err)
				g.during(10 * ms)
			}
			return ration.Each(ctx, func(yield func(int) bool) {
				for i := 0; i < 20 && yield(i); i++ {
					g.during(10 * ms)
				}
			}, 3, task)
		}))
		assert.Equal(t, 1, g.peak())
		assert.Equal(t, 800*ms, time.Since(start))
	})
}

func bodiesOn(l *ration.Limiter, body func() io.ReadCloser) *http.Client {
	return &http.Client{Transport: &ration.Transport{Limiter: l, Base: base(func(*http.Request) (*http.Response, error) {
		time.Sleep(ms)
		return reply(200, body()), nil
	})}}
}

func TestTasksThatKeepTheirResponsesOpenEnd(t *testing.T) {
	eachLender(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(4)
		client := bodiesOn(l, func() io.ReadCloser { return text("ok") })
		_, err := ration.AllSettled(patient(t), funcs(4, func(ctx context.Context, _ int) error {
			return d.call(ctx, l, func(ctx context.Context) error {
				for range 2 {
					resp, err := client.Do(request(ctx, "GET", nil))
					if err != nil {
						return err
					}
					defer resp.Body.Close()
				}
				return nil
			})
		}), 4)
		require.ErrorIs(t, err, ration.ErrDeadlock)
		assert.Len(t, err.(ration.Errors).Unwrap(), 1)
	})
}

func TestAResponseThatIsBeingReadIsNoDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		stream, server := io.Pipe()
		time.AfterFunc(time.Minute, func() { server.Close() })
		client := bodiesOn(l, func() io.ReadCloser { return stream })
		assert.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			resp, err := client.Do(request(ctx, "GET", nil))
			require.NoError(t, err)
			go io.ReadAll(resp.Body)
			return do(ctx, l, succeed)
		}))
	})
}

func TestALoopBodyMayCloseItsTasksResponses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		client := bodiesOn(l, func() io.ReadCloser { return text("ok") })
		get := func(ctx context.Context, _ int) (*http.Response, error) { return client.Do(request(ctx, "GET", nil)) }
		assert.NoError(t, do(patient(t), l, func(ctx context.Context) error {
			for resp, err := range ration.Stream(ctx, slices.Values(upTo(3)), 1, get) {
				require.NoError(t, err)
				resp.Body.Close()
			}
			return nil
		}))
	})
}

func TestPermitsInsideATask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		assert.ErrorIs(t, do(patient(t), l, func(ctx context.Context) error {
			for range 3 { // each is handed to a goroutine that works for a while
				permit, err := l.Acquire(ctx)
				require.NoError(t, err)
				time.AfterFunc(time.Minute, permit.Release)
			}
			kept, err := l.Acquire(ctx)
			require.NoError(t, err)
			defer kept.Release()
			return errOf(l.Acquire(ctx))
		}), ration.ErrDeadlock)
	})
}

func TestAContextHandedToAnotherTaskLendsNothing(t *testing.T) {
	for name, other := range map[string]func(*ration.Limiter) *ration.Limiter{
		"on the same limiter": func(l *ration.Limiter) *ration.Limiter { return l.Key("worker") },
		"on another":          func(*ration.Limiter) *ration.Limiter { return ration.NewLimiter(1) },
	} {
		bubble(t, name, func(t *testing.T) {
			var g gauge
			for range 20 {
				l := ration.NewLimiter(10, ration.KeyLimit(1))
				var wg sync.WaitGroup
				assert.NoError(t, do(t.Context(), l.Key("db"), func(ctx context.Context) error {
					wg.Go(func() {
						assert.NoError(t, do(t.Context(), other(l), func(context.Context) error { return do(ctx, l.Key("db"), g.lasting(ms)) }))
					})
					return g.lasting(ms)(ctx)
				}))
				wg.Wait()
			}
			assert.Equal(t, 1, g.peak())
		})
	}
}

func TestANestedCallMayUseAnOuterTasksContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := ration.NewLimiter(1), time.Now()
		require.NoError(t, do(patient(t), l, func(outer context.Context) error {
			return do(outer, l, func(context.Context) error {
				return do(outer, l, func(context.Context) error { return do(outer, l, succeed) })
			})
		}))
		assert.Zero(t, time.Since(start))
	})
}

func TestAStreamsIteratorBorrowsAsItsTasksDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := ration.NewLimiter(1), time.Now()
		var g gauge
		require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			pages := func(yield func(int) bool) {
				for i := 0; i < 5 && do(ctx, l, g.lasting(10*ms)) == nil && yield(i); i++ {
				}
			}
			for range ration.Stream(ctx, pages, 2, identity) {
				g.during(10 * ms)
			}
			return nil
		}))
		assert.Equal(t, 1, g.peak())
		assert.Equal(t, 100*ms, time.Since(start))
	})
}

// In real time, so that the loop body starts on one core while the scheduler decides on another.
func TestAStreamsLoopBodyNeverRunsBesideABorrower(t *testing.T) {
	var forced atomic.Int64
	var g gauge
	l := ration.NewLimiter(1, countingForcedLoans(&forced))
	use := func(context.Context) error {
		g.add(1)
		runtime.Gosched()
		g.add(-1)
		return nil
	}
	require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
		for range ration.Stream(ctx, slices.Values(upTo(20_000)), 4, valued(func(ctx context.Context, _ int) error { return do(ctx, l, use) })) {
			require.NoError(t, use(ctx))
		}
		return nil
	}))
	assert.Equal(t, 1, g.peak())
	assert.Zero(t, forced.Load())
}

func TestATaskMayShutItsQueueDownInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, result := ration.NewPriorityQueue[int](ration.NewLimiter(4)), make(chan error)
		submit(t, t.Context(), q, func(ctx context.Context) error {
			go func() { result <- q.Shutdown(ctx) }()
			return takes(ctx, ms)
		})
		assert.NoError(t, <-result)
	})
}

func TestAStallIsTimedOnTheKeyOfATasksSecondChildToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := ration.NewLimiter(ration.Unlimited, ration.KeyLimit(1)), time.Now()
		var children sync.WaitGroup
		children.Go(func() { assert.NoError(t, do(t.Context(), l.Key("busy"), lasting(600*ms))) })
		synctest.Wait()
		assert.NoError(t, do(t.Context(), l.Key("outer"), func(ctx context.Context) error {
			return do(ctx, l.Key("inner"), func(ctx context.Context) error {
				children.Go(func() { assert.NoError(t, do(ctx, l.Key("busy"), succeed)) })
				time.Sleep(ms)
				children.Go(func() {
					assert.NoError(t, do(ctx, l.Key("outer"), succeed))
					assert.GreaterOrEqual(t, time.Since(start), 500*ms, "it ran beside the task that held its key")
				})
				return takes(ctx, 500*ms)
			})
		}))
		children.Wait()
	})
}
