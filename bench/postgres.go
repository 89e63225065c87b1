package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/jackc/pgx/v5"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
	"golang.org/x/sync/semaphore"

	"github.com/ration/ration"
)

const (
	queryTime     = 15 * time.Millisecond  // on an idle server
	queryDeadline = 500 * time.Millisecond // includes the wait for a slot
	// longestWait is for the fixed limits and the peers; ration is told only the deadline.
	// A queue without such a bound starts each query just before its deadline, and would be too easy to beat.
	longestWait = queryDeadline / 2

	turnTime = 4500 * time.Millisecond
	// rampTime is the start of a turn, which is not counted: until a backlog has built up, no limit is needed.
	rampTime = time.Second
)

// A query hashes that many rows.
type query = func(ctx context.Context, rows int) (struct{}, error)

// A rowQuerier is a connection or a pool.
type rowQuerier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// hashRows costs the server processor time and nothing else.
func hashRows(ctx context.Context, db rowQuerier, rows int) error {
	var hash string
	return db.QueryRow(ctx, "select max(md5(i::text)) from generate_series(1, $1::int) i", rows).Scan(&hash)
}

// rowsForQueryTime sizes the query for this machine. It goes by the fastest try, which other work disturbed least.
func rowsForQueryTime(ctx context.Context, db rowQuerier) int {
	const rows = 10_000
	times := make([]time.Duration, 30)
	for i := range times {
		start := time.Now()
		check(hashRows(ctx, db, rows))
		times[i] = time.Since(start)
	}
	return int(rows * queryTime / slices.Min(times))
}

func behindFixedLimit(send query, slots int) query {
	free := semaphore.NewWeighted(int64(slots))
	return func(ctx context.Context, rows int) (struct{}, error) {
		waiting, cancel := context.WithTimeout(ctx, longestWait)
		defer cancel()
		if err := free.Acquire(waiting, 1); err != nil {
			return struct{}{}, err
		}
		defer free.Release(1)
		return send(ctx, rows)
	}
}

func behindFailsafe(send query) query {
	executor := failsafe.With(adaptivelimiter.NewBuilder[struct{}]().WithMaxWaitTime(longestWait).Build())
	return func(ctx context.Context, rows int) (struct{}, error) {
		return executor.WithContext(ctx).Get(func() (struct{}, error) { return send(ctx, rows) })
	}
}

func behindGradient2(send query) query {
	// The library's defaults, which it applies only to its Vegas limit and does not export.
	const window, leastTime, leastSamples = int64(time.Second), int64(100 * time.Microsecond), 100
	gradient := get(limiter.NewDefaultLimiterWithFactory(limit.NewDefaultGradient2Limit("postgres", nil, nil),
		window, window, leastTime, leastSamples, strategy.NewSimpleStrategyFactory(),
		limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
	queue := limiter.NewQueueBlockingLimiterFromConfig(gradient, limiter.QueueLimiterConfig{MaxBacklogTimeout: longestWait})
	return func(ctx context.Context, rows int) (struct{}, error) {
		listener, ok := queue.Acquire(ctx)
		if !ok {
			return struct{}{}, context.DeadlineExceeded
		}
		result, err := send(ctx, rows)
		if err != nil {
			listener.OnDropped()
		} else {
			listener.OnSuccess()
		}
		return result, err
	}
}

// A contender is one row of the table. Its limiter keeps what it has learned from one turn to the next.
type contender struct {
	name string
	send query

	counted time.Duration
	inTime  liveCalls
}

func (c *contender) takeTurn(ctx context.Context, perSecond float64, rows int) {
	calls := arrive(perSecond, turnTime, func() bool {
		ctx, cancel := context.WithTimeout(ctx, queryDeadline)
		defer cancel()
		_, err := c.send(ctx, rows)
		return err == nil
	})
	// Queries that end after the turn are left out, or a long queue would earn extra time.
	c.inTime = append(c.inTime, calls.where(func(call liveCall) bool {
		end := call.due + call.took
		return call.ok && call.took <= queryDeadline && end >= rampTime && end < turnTime
	})...)
	c.counted += turnTime - rampTime
}

func (c *contender) perSecond() float64 { return float64(len(c.inTime)) / c.counted.Seconds() }

func postgresSuite(ctx context.Context) {
	server := startPostgres(ctx)
	defer server.stop()
	cores, rows := runtime.NumCPU(), rowsForQueryTime(ctx, server.admin)
	offered := 2 * float64(cores) / queryTime.Seconds()

	var db rowQuerier // a new pool for each turn
	send := func(ctx context.Context, rows int) (struct{}, error) { return struct{}{}, hashRows(ctx, db, rows) }
	var fixed []*contender
	for _, slots := range []int{cores, 2 * cores, 4 * cores} {
		fixed = append(fixed, &contender{name: fmt.Sprint("fixed limit of ", slots), send: behindFixedLimit(send, slots)})
	}
	ours := &contender{name: "ration, Adaptive", send: ration.Wrap(send, ration.NewLimiter(ration.Unlimited, ration.Adaptive()), nil)}
	// ration runs next to the fixed limits, so that they meet much the same noise.
	contenders := slices.Concat([]*contender{
		{name: "no limit", send: send},
		{name: "failsafe-go adaptive", send: behindFailsafe(send)},
		{name: "go-concurrency-limits Gradient2", send: behindGradient2(send)},
	}, fixed, []*contender{ours})
	contenders = slices.DeleteFunc(contenders, func(c *contender) bool { return !selected(c.name) })

	// The second turns go in reverse order, so that a drift in the machine's speed favours nobody.
	reversed := slices.Clone(contenders)
	slices.Reverse(reversed)
	for _, c := range slices.Concat(contenders, reversed) {
		pool := server.openPool(ctx)
		db = pool
		c.takeTurn(ctx, offered, rows)
		server.closePool(ctx, pool)
	}

	fmt.Printf("\nPostgreSQL %s on %d cores. %.0f callers arrive a second, each with a %v query and a %v deadline.\n",
		server.admin.PgConn().ParameterStatus("server_version"), cores, offered, queryTime, queryDeadline)
	fmt.Println("\n| Limiter | Finished in time, a second | Their median | Their p99 |")
	fmt.Println("|---|--:|--:|--:|")
	var best *contender
	for _, c := range contenders {
		fmt.Printf("| %s | %.1f | %v | %v |\n", c.name, c.perSecond(), c.inTime.quantile(0.5), c.inTime.quantile(0.99))
		if slices.Contains(fixed, c) && (best == nil || c.perSecond() > best.perSecond()) {
			best = c
		}
	}
	if best != nil && selected(ours.name) {
		share := ours.perSecond() / best.perSecond()
		fmt.Printf("\nration is within 10%% of the best fixed limit: %s (%.0f%% of the %s).\n", metOrMissed(share >= 0.9), 100*share, best.name)
	}
}
