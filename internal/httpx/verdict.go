// Package httpx reads HTTP responses and errors into outcomes, and has the wrappers that bodies need for retries.
// It knows nothing of limiters.
package httpx

import (
	"cmp"
	"net/http"
	"time"

	"github.com/ration/ration/internal/control"
)

// A Verdict is what a response or an error means.
type Verdict struct {
	Outcome   control.Outcome
	Retryable bool          // the request is safe to send again, and that may help
	Wait      time.Duration // before it is sent again
	Pause     time.Duration // before any other request
}

// JudgeResponse does not touch the body.
func JudgeResponse(req *http.Request, resp *http.Response) Verdict {
	status := resp.StatusCode
	quotaWait, spent := spentQuota(resp.Header)
	pushback := isPushback(resp, spent)
	if !pushback && status < http.StatusInternalServerError && status != http.StatusRequestTimeout {
		return Verdict{Outcome: control.Success, Pause: quotaWait}
	}
	v := Verdict{Outcome: control.Failed, Wait: cmp.Or(retryAfter(resp.Header), quotaWait), Pause: quotaWait}
	if pushback {
		v.Outcome, v.Pause = control.Throttled, v.Wait
	}
	if status == http.StatusServiceUnavailable && v.Wait == 0 {
		v.Outcome = control.Overloaded
	}
	v.Retryable = isReplayable(req) && (status == http.StatusTooManyRequests || isIdempotent(req) && (pushback || isTransientStatus(status)))
	return v
}

// JudgeError is for a request that got no response.
func JudgeError(req *http.Request, err error) Verdict {
	return Verdict{Outcome: control.Failed, Retryable: isReplayable(req) && (failedToConnect(err) || isIdempotent(req) && isTransient(err))}
}

func isPushback(resp *http.Response, quotaSpent bool) bool {
	switch resp.StatusCode {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return true
	case http.StatusForbidden:
		return quotaSpent || resp.Header["Retry-After"] != nil || retryAfter(resp.Header) > 0
	}
	return false
}

func isTransientStatus(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout:
		return true
	}
	return false
}
