package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/sony/gobreaker/v2"

	"github.com/ration/ration"
)

var errService = errors.New("the service failed")

// A breaker makes one attempt at fn.
type breaker func(ctx context.Context, fn ration.Func[int]) (int, error)

func gobreakerWith(settings gobreaker.Settings) func() breaker {
	return func() breaker {
		b := gobreaker.NewCircuitBreaker[int](settings)
		return func(ctx context.Context, fn ration.Func[int]) (int, error) {
			return b.Execute(func() (int, error) { return fn(ctx) })
		}
	}
}

func failsafeWith(tune func(circuitbreaker.Builder[int]) circuitbreaker.Builder[int]) func() breaker {
	return func() breaker {
		executor := failsafe.With(tune(circuitbreaker.NewBuilder[int]()).Build())
		return func(ctx context.Context, fn ration.Func[int]) (int, error) {
			return executor.Get(func() (int, error) { return fn(ctx) })
		}
	}
}

var breakers = []struct {
	name string
	make func() breaker
}{
	{"gobreaker", gobreakerWith(gobreaker.Settings{})},
	{"gobreaker, tuned", gobreakerWith(gobreaker.Settings{
		Timeout:     600 * time.Millisecond,
		ReadyToTrip: func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= 20 },
	})},
	{"failsafe-go", failsafeWith(func(b circuitbreaker.Builder[int]) circuitbreaker.Builder[int] { return b })},
	{"failsafe-go, tuned", failsafeWith(func(b circuitbreaker.Builder[int]) circuitbreaker.Builder[int] {
		return b.WithFailureThreshold(20).WithSuccessThreshold(1).WithDelay(600 * time.Millisecond)
	})},
	{"ration", func() breaker {
		l := ration.NewLimiter(ration.Unlimited, ration.Breaker())
		return func(ctx context.Context, fn ration.Func[int]) (int, error) { return ration.Do(ctx, l, fn) }
	}},
}

// callThrough sends 200 calls a second, with 1 s deadlines and up to six attempts. The service takes 20 ms.
func callThrough(ctx context.Context, b breaker, lasting time.Duration, fault func(context.Context) error) liveCalls {
	service := func(ctx context.Context) (int, error) {
		err := fault(ctx)
		time.Sleep(20 * time.Millisecond)
		return 0, err
	}
	policy := ration.RetryPolicy{Backoff: ration.Fixed(10 * time.Millisecond), If: func(err error) bool { return err == errService }}
	return arrive(200, lasting, func() bool {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := ration.Retry(ctx, func(ctx context.Context) (int, error) { return b(ctx, service) }, policy)
		return err == nil
	})
}

// outageCell is the share of calls that reach the service once a breaker has had time to open, and the time to recover.
func outageCell(ctx context.Context, b breaker, fail func(context.Context) error) string {
	const from, open, until, end = 2 * time.Second, 5 * time.Second, 62 * time.Second, 72 * time.Second
	var reached atomic.Int64
	start := time.Now()
	failures := callThrough(ctx, b, end, func(ctx context.Context) error {
		now := time.Since(start)
		if now < from || now >= until {
			return nil
		}
		if now >= open {
			reached.Add(1)
		}
		return fail(ctx)
	}).failures()
	recovery := max(failures[len(failures)-1].due-until, 0).Round(100 * time.Millisecond)
	return fmt.Sprintf("%.1f%% / %v", 100*float64(reached.Load())/(200*(until-open).Seconds()), recovery)
}

// breakerSuite runs every cell at once, in real time.
func breakerSuite(ctx context.Context) {
	var cells []ration.Func[string]
	for _, b := range breakers {
		cells = append(cells,
			func(ctx context.Context) (string, error) {
				return outageCell(ctx, b.make(), func(context.Context) error { return errService }), nil
			},
			func(ctx context.Context) (string, error) {
				return outageCell(ctx, b.make(), func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }), nil
			},
			func(ctx context.Context) (string, error) {
				calls := callThrough(ctx, b.make(), time.Minute, func(context.Context) error {
					if rand.Float64() < 0.3 {
						return errService
					}
					return nil
				})
				return fmt.Sprintf("%.1f%%", 100*(1-calls.failed())), nil
			})
	}
	results := get(ration.All(ctx, cells, ration.Unlimited))
	fmt.Println("\nOutage cells are calls that reach the service while it is open / time until calls succeed again, watched for 10 s.")
	fmt.Println("\n| Breaker | 60 s of errors | 60 s of hangs | Succeed under 30% random failures |\n|---|---|---|--:|")
	for i, b := range breakers {
		fmt.Printf("| %s | %s | %s | %s |\n", b.name, results[3*i], results[3*i+1], results[3*i+2])
	}
}
