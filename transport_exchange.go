package ration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

var errNoResponse = errors.New("ration: Base returned neither a response nor an error")

// An exchange is one request's way through the attempt loop.
type exchange struct {
	attempts
	base      http.RoundTripper
	req       *http.Request
	body      io.ReadCloser  // for the next attempt, until Base takes it over
	upload    *upload        // the last attempt's body, if it may be replayed
	resp      *http.Response // the last attempt's, until it is discarded or returned
	unretried error          // a failure of Base that is no reason to retry
}

func (x *exchange) cleanUp() {
	if x.body != nil {
		x.body.Close()
	}
	if x.resp != nil {
		x.resp.Body.Close()
	}
}

func (x *exchange) try() (_ struct{}, err error) {
	body, req := new(heldBody), x.req
	ctx, err := x.begin(req.Context(), &body.attempt)
	if err != nil {
		return struct{}{}, err
	}
	defer func() {
		if x.resp == nil { // also if Base panics
			body.end(err)
		}
	}()
	if x.body != nil && x.body != http.NoBody && req.GetBody != nil {
		x.upload = &upload{body: x.body}
		x.body = x.upload
	}
	if x.made > 1 || x.upload != nil || !x.private || body.attempt.cancel != nil {
		req = req.WithContext(ctx)
		req.Body = x.body
	}
	x.body = nil
	resp, err := x.base.RoundTrip(req)
	if err != nil || resp == nil {
		return struct{}{}, x.judgeFailure(cmp.Or(err, errNoResponse))
	}
	resp.Request = x.req
	err = x.judgeResponse(resp, body)
	x.resp = resp
	body.wrap(ctx, resp)
	return struct{}{}, err
}

func (x *exchange) judgeFailure(err error) error {
	if withURL, ok := err.(*url.Error); ok { // from a Base that wraps a client; the URL may hold secrets
		err = withURL.Err
	}
	switch {
	case x.req.Context().Err() != nil: // HTTP/1 would give only the cause
		return x.req.Context().Err()
	case isReplayable(x.req) && (failedToConnect(err) || isIdempotent(x.req) && isTransient(err)):
		return err
	}
	x.unretried = err
	return Permanent(err)
}

// judgeResponse tells the limiter what the response says, and returns an error if it is a reason to retry.
func (x *exchange) judgeResponse(resp *http.Response, body *heldBody) (err error) {
	status, permit := resp.StatusCode, &body.attempt.permit
	quotaWait, spent := spentQuota(resp.Header)
	pushback := isPushback(resp, spent)
	if !pushback && quotaWait > 0 && quotaWait <= x.maxWait() {
		permit.pauseKey(quotaWait)
	}
	if !pushback && !isTransientStatus(status) {
		return nil
	}
	body.outcome = &StatusError{StatusCode: status}
	wait := cmp.Or(retryAfter(resp.Header), quotaWait)
	if pushback {
		permit.pushBack(wait, &x.attempts)
	}
	err = &throttledError{error: body.outcome, wait: wait, heard: true} // a wait is a floor, pushback or not
	if !isReplayable(x.req) || !isIdempotent(x.req) && status != http.StatusTooManyRequests {
		return Permanent(err)
	}
	return err
}

// prepareRetry lets go of the last response only when it has a body to send again.
func (x *exchange) prepareRetry() error {
	if x.upload != nil {
		if err := x.upload.stop(x.req.Context()); err != nil {
			return err
		}
	}
	if x.req.Body == nil || x.req.Body == http.NoBody {
		x.body = x.req.Body
	} else if body, err := x.req.GetBody(); err == nil {
		x.body = body
	} else {
		return fmt.Errorf("the request's body cannot be replayed: %w", err)
	}
	if x.resp != nil {
		drain(x.resp)
		x.resp = nil
	}
	return nil
}

// drain reads a short body to its end, so that an HTTP/1 connection can be used again.
func drain(resp *http.Response) {
	const mostBytes, mostTime = 256 << 10, 100 * time.Millisecond
	body := resp.Body
	if body != http.NoBody && resp.ContentLength <= mostBytes {
		giveUp := time.AfterFunc(mostTime, func() { body.Close() })
		if _, _ = io.CopyN(io.Discard, body, mostBytes+1); !giveUp.Stop() {
			return
		}
	}
	body.Close()
}

// redacted is what observers hear of a failure. Errors of unknown types may quote the request.
func redacted(err error) error {
	if err == nil {
		return nil
	}
	if safe, ok := errors.AsType[*StatusError](err); ok {
		return safe
	}
	if safe := socketError(err); safe != nil {
		return safe
	}
	if err == context.Canceled || err == context.DeadlineExceeded {
		return err
	}
	if permanent, ok := err.(*permanentError); ok {
		err = permanent.error
	}
	return fmt.Errorf("ration: request failed with a %T", err)
}
