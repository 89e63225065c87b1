package ration_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ration/ration"
)

type faultKind string

const (
	atRandom      faultKind = "at random"
	badRoute      faultKind = "a bad route"
	badCredential faultKind = "a bad credential"
	badURL        faultKind = "one bad URL"
	outage        faultKind = "an outage"
	hang          faultKind = "a hang"
)

const connectionRefused = 0 // in place of a status

// A faultyAPI has a fault that slowing down cannot cure. What happens to a call's nth attempt depends only on the seed,
// so that two clients meet the same luck.
type faultyAPI struct {
	fault       faultKind
	status      int
	retryAfter  bool
	share       float64       // of calls that are bad, or of attempts that fail at random
	from, until time.Duration // of an outage or a hang
	latency     latency
	seed        uint64

	start    time.Time
	mu       sync.Mutex
	attempts map[int]int
	sent     []time.Duration
}

// fresh is a copy that has seen no calls, and starts now.
func (a *faultyAPI) fresh() *faultyAPI {
	return &faultyAPI{
		fault: a.fault, status: a.status, retryAfter: a.retryAfter, share: a.share, from: a.from, until: a.until,
		latency: a.latency, seed: a.seed, start: time.Now(), attempts: map[int]int{},
	}
}

func (a *faultyAPI) luck(call, attempt int) *rand.Rand {
	return rand.New(rand.NewPCG(a.seed, rand.NewPCG(uint64(call), uint64(attempt)).Uint64()))
}

func (a *faultyAPI) isBad(call int) bool {
	if a.fault == badURL {
		return call == 20
	}
	return (a.fault == badRoute || a.fault == badCredential) && a.luck(call, 0).Float64() < a.share
}

// request spreads calls over three routes and five credentials.
func (a *faultyAPI) request(ctx context.Context, call int) *http.Request {
	route, credential := []string{"/users/", "/orders/", "/items/"}[call%3], strconv.Itoa(call%5)
	if a.isBad(call) && a.fault == badRoute {
		route = "/reports/"
	} else if a.isBad(call) && a.fault == badCredential {
		credential = "bad"
	}
	req := request(ctx, http.MethodGet, nil)
	req.URL.Path = route + strconv.Itoa(call)
	req.Header.Set("Authorization", "Bearer "+credential)
	return req
}

func (a *faultyAPI) RoundTrip(req *http.Request) (*http.Response, error) {
	call := itemOf(req)
	now := time.Since(a.start)
	a.mu.Lock()
	a.attempts[call]++
	luck := a.luck(call, a.attempts[call])
	a.sent = append(a.sent, now)
	a.mu.Unlock()

	needs, isDown := a.latency.draw(luck), a.from <= now && now < a.until
	fails := a.isBad(call) || a.fault == atRandom && luck.Float64() < a.share || a.fault == outage && isDown
	if fails {
		needs /= 10
	} else if isDown {
		needs += a.until - now
	}
	switch err := takes(req.Context(), needs); {
	case err != nil:
		return nil, err
	case !fails:
		return reply(http.StatusOK, nil), nil
	case a.status == connectionRefused:
		return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	case a.retryAfter:
		return reply(a.status, nil, "Retry-After: 1"), nil
	}
	return reply(a.status, nil), nil
}

// takesEveryWorker reports whether all of a job's workers have bad calls before a good one has followed the first.
func (a *faultyAPI) takesEveryWorker(w workload) bool {
	calls := upTo(w.calls)
	first := slices.IndexFunc(calls, a.isBad)
	return first >= 0 && !slices.ContainsFunc(calls[first:first+w.workers], func(i int) bool { return !a.isBad(i) })
}

func (a *faultyAPI) String() string {
	return fmt.Sprintf("%s: %d, Retry-After %v, share %.2f, for %v, %+v", a.fault, a.status, a.retryAfter, a.share, a.until-a.from, a.latency)
}

// plainClient has the default policy's attempts and mean back-offs, obeys Retry-After, and does nothing else.
func plainClient(via http.RoundTripper, timeout time.Duration) http.RoundTripper {
	once := func(req *http.Request) (*http.Response, error) {
		if timeout > 0 {
			ctx, cancel := context.WithTimeout(req.Context(), timeout)
			defer cancel()
			req = req.WithContext(ctx)
		}
		return via.RoundTrip(req)
	}
	return base(func(req *http.Request) (*http.Response, error) {
		for attempt := 1; ; attempt++ {
			resp, err := once(req)
			if attempt == 6 || err == nil && resp.StatusCode == http.StatusOK {
				return resp, err
			}
			wait := 75 * ms << (attempt - 1)
			if err == nil && resp.Header.Get("Retry-After") != "" {
				wait = max(wait, time.Second)
			}
			if err := takes(req.Context(), wait); err != nil {
				return nil, err
			}
		}
	})
}

// A workload is live traffic if it has a rate, and otherwise a job.
type workload struct {
	perSecond         float64
	lasting           time.Duration
	calls, workers    int
	deadline, timeout time.Duration // of a call and of an attempt; 0: none
}

// A callRecord is what became of one call.
type callRecord struct {
	call        int
	began, took time.Duration
	ok          bool
}

type harmResult struct {
	api      *faultyAPI
	calls    []callRecord
	took     time.Duration
	mostOpen int // calls in progress at once
}

func (w workload) run(a *faultyAPI, client func(http.RoundTripper) http.RoundTripper) harmResult {
	a = a.fresh()
	via := client(a)
	var records journal[callRecord]
	var open gauge
	call := func(i int) {
		ctx, began := context.Background(), time.Now()
		if w.deadline > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, w.deadline)
			defer cancel()
		}
		open.add(1)
		defer open.add(-1)
		resp, err := via.RoundTrip(a.request(ctx, i))
		records.add(callRecord{i, began.Sub(a.start), time.Since(began), err == nil && resp.StatusCode == http.StatusOK})
	}
	if w.perSecond > 0 {
		arrivals(w.perSecond, w.lasting, call)
	} else {
		runJob(w.calls, w.workers, func(i int) bool { call(i); return true })
	}
	return harmResult{a, records.all(), time.Since(a.start), open.peak()}
}

func (w workload) withRation(a *faultyAPI) harmResult {
	return w.run(a, func(api http.RoundTripper) http.RoundTripper {
		return &ration.Transport{Base: api, Retry: ration.RetryPolicy{Timeout: w.timeout}}
	})
}

func (w workload) withPlain(a *faultyAPI) harmResult {
	return w.run(a, func(api http.RoundTripper) http.RoundTripper { return plainClient(api, w.timeout) })
}

// failed is the share of calls that did.
func (r harmResult) failed() float64 {
	failures := 0
	for _, c := range r.calls {
		if !c.ok {
			failures++
		}
	}
	return float64(failures) / float64(len(r.calls))
}

// disturbed counts the good calls from a given time on that failed or were held back. It leaves out those that
// are so slow that they may time out.
func (r harmResult) disturbed(from time.Duration) (calls int) {
	for _, c := range r.calls {
		needs := r.api.latency.draw(r.api.luck(c.call, 1))
		if c.began >= from && !r.api.isBad(c.call) && needs < 10*r.api.latency.mean && (!c.ok || c.took > needs) {
			calls++
		}
	}
	return calls
}

// resumed is how long after the fault's end the next request was sent.
func (r harmResult) resumed() time.Duration {
	for _, at := range r.api.sent {
		if at >= r.api.until {
			return at - r.api.until
		}
	}
	return 0
}

func drawHarm(d dice) (*faultyAPI, workload) {
	a := &faultyAPI{
		fault:   oneOf(d, atRandom, atRandom, atRandom, badRoute, badCredential, badURL, outage, outage, hang),
		status:  oneOf(d, 429, 502, 503),
		share:   0.01 + 0.34*d.Float64(),
		latency: latency{d.duration(10*ms, time.Second), d.IntN(2) == 0},
		seed:    d.Uint64(),
	}
	a.retryAfter = a.status == 429 && d.IntN(2) == 0
	var w workload
	if d.IntN(2) == 0 {
		w.perSecond = d.between(2, 2000)
		w.lasting = time.Duration(max(20, 500/w.perSecond) * float64(time.Second))
		w.deadline = oneOf(d, 0, max(d.duration(time.Second, 10*time.Second), 10*a.latency.mean))
	} else {
		w.workers = int(d.between(1, 501))
		w.calls = max(500, 30*w.workers)
		w.lasting = time.Duration(w.calls/w.workers) * a.latency.mean
	}
	if a.fault == outage || a.fault == hang {
		a.status, a.retryAfter = oneOf(d, 500, 502, 503, 503, connectionRefused), false
		a.from = time.Duration(d.Float64() * float64(w.lasting) / 2)
		a.until = a.from + d.duration(time.Second, 2*time.Minute)
		if w.perSecond > 0 {
			w.lasting += a.until - a.from
		}
	}
	if a.fault == hang {
		w.timeout = oneOf(d, 0, max(time.Second, 20*a.latency.mean))
	}
	return a, w
}

func TestNoHarmIsDone(t *testing.T) {
	var moreFailures, slowdowns journal[float64]
	eachDrawn(t, 20, func(t *testing.T, d dice) {
		a, w := drawHarm(d)
		ours, plain := w.withRation(a), w.withPlain(a)
		t.Logf("%.1f%% failed against %.1f%%, in %v against %v: %v; %+v", 100*ours.failed(), 100*plain.failed(), ours.took.Round(ms), plain.took.Round(ms), a, w)
		assert.LessOrEqual(t, ours.failed(), plain.failed()+0.01, "failures")
		moreFailures.add(ours.failed() - plain.failed())

		switch downFor := a.until - a.from; {
		case w.perSecond > 0 && downFor > 0:
			assert.Zero(t, ours.disturbed(a.until+time.Second), "calls after the recovery")
		case w.perSecond > 0:
		case downFor > 0: // the plain client may finish early by losing calls, so it gets a run without the fault
			plain = w.withPlain(&faultyAPI{latency: a.latency, seed: a.seed})
			assert.LessOrEqual(t, ours.took-downFor-time.Second, plain.took*3/2, "time")
			if a.fault == outage && w.workers >= 10 { // fewer calls cannot show an outage, and back off as usual
				assert.LessOrEqual(t, ours.resumed(), time.Second, "time to resume")
			}
		case a.status != 502 && a.takesEveryWorker(w): // nothing tells that from a spent quota
		default:
			assert.LessOrEqual(t, ours.took, plain.took*3/2, "time")
			slowdowns.add(ours.took.Seconds() / plain.took.Seconds())
		}
	})
	t.Logf("more failures: at worst %.2f%%; time over a job: median %.2f, worst %.2f",
		100*quantile(moreFailures.all(), 1), quantile(slowdowns.all(), 0.5), quantile(slowdowns.all(), 1))
}

func TestFastSteadyTrafficIntoAHangIsNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &faultyAPI{fault: hang, latency: latency{mean: 19 * ms}, from: 2 * time.Second, until: 10 * time.Second}
		w := workload{perSecond: 1250, lasting: 14 * time.Second, timeout: time.Second}
		assert.Zero(t, w.withRation(a).disturbed(a.until+time.Second))
	})
}
