// Command waiters runs ten timed jobs, four at a time, and prints their results in order.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/ration/ration"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	began := time.Now()
	var mu sync.Mutex
	running := 0
	report := func(job int, event string, change int) {
		mu.Lock()
		defer mu.Unlock()
		running += change
		fmt.Fprintf(out, "%4d ms  job %2d %-6s  %d running\n", time.Since(began).Milliseconds(), job, event, running)
	}

	var jobs []ration.Func[string]
	for i, tenths := range []time.Duration{6, 2, 4, 3, 5, 1, 4, 2, 3, 1} {
		job, wait := i+1, tenths*100*time.Millisecond
		jobs = append(jobs, func(ctx context.Context) (string, error) {
			report(job, "starts", +1)
			defer report(job, "ends", -1)
			select {
			case <-time.After(wait):
				return fmt.Sprintf("job %2d waited %v", job, wait), nil
			case <-ctx.Done():
				return "", ctx.Err()
			}
		})
	}

	results, err := ration.All(ctx, jobs, 4)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "\nResults, in order:")
	for _, result := range results {
		fmt.Fprintln(out, result)
	}
	return nil
}
