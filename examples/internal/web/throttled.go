package web

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

// A ThrottledAPI answers Limit requests at a time, and any more with a 429.
type ThrottledAPI struct {
	Limit   int64
	Latency time.Duration
	Refused atomic.Int64
	active  atomic.Int64
}

// ServeHTTP implements [http.Handler].
func (a *ThrottledAPI) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	defer a.active.Add(-1)
	if a.active.Add(1) > a.Limit {
		a.Refused.Add(1)
		http.Error(w, "too many requests", http.StatusTooManyRequests)
		return
	}
	time.Sleep(a.Latency)
	fmt.Fprintln(w, "ok")
}
