// Package httpx reads HTTP responses and errors into outcomes, and has the wrappers that bodies need for retries.
// It knows nothing of limiters.
package httpx

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ration/ration/internal/control"
)

// A Verdict is what a response or an error means.
type Verdict struct {
	Outcome   control.Outcome
	Retryable bool          // the request is safe to send again, and that may help
	Wait      time.Duration // before it is sent again
	Quotas    *control.Statement
}

// JudgeResponse may read the start of an error's body. The caller can still read all of it.
func JudgeResponse(req *http.Request, resp *http.Response) Verdict {
	quotas := readQuotas(req, resp.Header)
	if resp.StatusCode < http.StatusBadRequest {
		return Verdict{Outcome: control.Success, Quotas: usable(quotas, 0)}
	}
	named := retryAfter(resp.Header)
	quotaWait, isSpent := spentFor(quotas)
	v := Verdict{Wait: cmp.Or(named, quotaWait), Quotas: usable(quotas, named)}
	var mayRetry retrySafety
	v.Outcome, mayRetry = judgeStatus(resp, isSpent, v.Wait)
	if row := findError(resp); row != nil && row.isSpent {
		v.Outcome, mayRetry = control.Success, never
	} else if row != nil {
		v.Outcome, mayRetry, v.Wait = control.Throttled, always, cmp.Or(v.Wait, row.wait)
	}
	switch shouldRetry(resp.Header) {
	case "true":
		if mayRetry = always; v.Outcome == control.Success {
			v.Outcome = control.Failed
		}
	case "false":
		if mayRetry = never; resp.StatusCode < http.StatusInternalServerError {
			v.Outcome = control.Success
		}
	}
	v.Retryable = IsReplayable(req) && (mayRetry == always || mayRetry == ifIdempotent && isIdempotent(req))
	return v
}

type retrySafety int

const (
	never retrySafety = iota
	ifIdempotent
	always // the service says that it has not acted on the request
)

func judgeStatus(resp *http.Response, quotaIsSpent bool, wait time.Duration) (control.Outcome, retrySafety) {
	switch status := resp.StatusCode; {
	case status == http.StatusTooManyRequests || status == statusOverloaded:
		return control.Throttled, always
	case status == http.StatusForbidden && (quotaIsSpent || wait > 0 || resp.Header["Retry-After"] != nil),
		status == http.StatusServiceUnavailable && wait > 0:
		return control.Throttled, ifIdempotent
	case status == http.StatusServiceUnavailable:
		return control.Overloaded, ifIdempotent
	case status == http.StatusRequestTimeout || status == http.StatusInternalServerError || status == http.StatusBadGateway,
		status == http.StatusGatewayTimeout || firstCDNStatus <= status && status <= lastCDNStatus:
		return control.Failed, ifIdempotent
	case status >= http.StatusInternalServerError:
		return control.Failed, never
	}
	return control.Success, never
}

func findError(resp *http.Response) *errorRow {
	const mostBytes = 4 << 10
	var start []byte
	for i := range errorRows {
		row := &errorRows[i]
		if !slices.Contains(row.statuses, resp.StatusCode) {
			continue
		}
		if start == nil {
			start = slices.Concat([]byte(resp.Header.Get(errorTypeHeader)+"\n"), peek(resp, mostBytes))
		}
		if slices.ContainsFunc(row.texts, func(text string) bool { return bytes.Contains(start, []byte(text)) }) {
			return row
		}
	}
	return nil
}

func shouldRetry(h http.Header) (answer string) {
	for _, name := range shouldRetryHeaders {
		answer = cmp.Or(answer, strings.ToLower(strings.TrimSpace(h.Get(name))))
	}
	return answer
}

// JudgeError is for a request that got no response. wasUnsent says that none of it was written.
func JudgeError(req *http.Request, err error, wasUnsent bool) Verdict {
	isSafe := failedToConnect(err) || (wasUnsent || isIdempotent(req)) && isTransient(err)
	return Verdict{Outcome: control.Failed, Retryable: IsReplayable(req) && isSafe}
}
