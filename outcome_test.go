package ration_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func TestTheEventSaysHowACallEnded(t *testing.T) {
	var last ration.Event
	l := ration.NewLimiter(1, ration.Observe(func(e ration.Event) { last = e }))
	panics := func(context.Context) error { explode(); return nil }
	for name, call := range map[string]func(){
		"Do":        func() { _ = do(t.Context(), l, panics) },
		"Transport": func() { _ = viaTransport(t.Context(), l, everySecond, panics) },
		"Batch":     func() { _ = batchOfOne(t.Context(), l, nil, panics) },
	} {
		assert.ErrorIs(t, panicOf(call).(error), errBoom, name)
		assert.Equal(t, ration.Finished, last.Kind, name)
		assert.ErrorAs(t, last.Err, new(*ration.PanicError), name)
	}
	_ = ration.Run(t.Context(), 1, func(ctx context.Context) error {
		return do(ctx, l, func(context.Context) error { runtime.Goexit(); return nil })
	})
	assert.Same(t, ration.ErrGoexit, last.Err)

	occupy(t, l).Done(errOther)
	assert.Same(t, errOther, last.Err)
}

func TestDoneReportsPushback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		for _, view := range []*ration.Limiter{l, l.Key("k")} {
			permit := occupy(t, view)
			permit.Done(ration.Throttled(errBoom, time.Minute))
			permit.Done(ration.Throttled(errBoom, 2*time.Minute))
			permit.Release()
			assert.Equal(t, time.Minute, view.Stats().ResumesIn)
			assertIdle(t, view)
		}
	})
}

func TestReleasingACopyOfAPermitPanics(t *testing.T) {
	for i, l := range []*ration.Limiter{
		ration.NewLimiter(1), ration.NewLimiter(1).Key("k"), ration.NewLimiter(1, ration.Rate(9, time.Hour)),
		ration.NewLimiter(1, ration.Observe(func(ration.Event) {})),
	} {
		permit := occupy(t, l)
		copied := *permit
		permit.Release()
		assert.ErrorIs(t, panicOf(copied.Release).(error), ration.ErrInvalid, strconv.Itoa(i))
		occupy(t, l)
		_, second := l.TryAcquire()
		assert.False(t, second)
	}
}

func TestANestedCallHasItsTasksPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var priorities journal[int]
		inner := ration.NewLimiter(1, ration.Observe(func(e ration.Event) { priorities.add(e.Priority) }))
		outer := ration.NewLimiter(1)
		outer.Pause()
		q := ration.NewPriorityQueue[int](outer)
		task := ration.Task[int]{Priority: 7, Run: asFunc(func(ctx context.Context) error { return do(ctx, inner, succeed) })}
		submitTask(t, ration.WithPriority(t.Context(), 1), q, task)
		submitTask(t, t.Context(), q, task).SetPriority(3)
		outer.Resume()
		require.NoError(t, q.Wait(t.Context()))
		assert.Equal(t, []int{7, 7, 3, 3}, priorities.all())
	})
}
