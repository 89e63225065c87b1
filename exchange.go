package ration

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/httpx"
)

var errNoResponse = errors.New("ration: Base returned neither a response nor an error")

// An exchange is one request's way through the attempt loop.
type exchange struct {
	call
	base     http.RoundTripper
	req      *http.Request
	classify func(*http.Response, error) error // or nil
	lends    bool                              // others can reach the limiter, so Base may make nested calls on it

	body     io.ReadCloser   // for the next attempt, until Base takes it over
	progress *httpx.Progress // of the last attempt, if a retry depends on it
	uploads  *httpx.Uploads  // nil unless the request has a body that may be replayed
	resp     *http.Response  // the last attempt's, until it is discarded or returned
}

// A sentRequest is an attempt that lasts until its response's body is over.
type sentRequest struct {
	attempt
	body    httpx.WatchedBody
	status  error // for observers, if the response was a failure
	outcome control.Outcome
}

func (s *sentRequest) ToggleIdle() { s.permit.grant.Lease().ToggleIdle() }

func (s *sentRequest) BodyEnded(err error) {
	v := verdict{err: cmp.Or(httpx.Redact(err), s.status)}
	if err == nil { // otherwise it was cut short
		v.result.Outcome = s.outcome
	}
	s.end(&v, nil)
}

// roundTrip returns the last response, whatever its status, unless the call ended while waiting for an attempt.
func (x *exchange) roundTrip() (resp *http.Response, err error) {
	err = x.run(x.tryHedged, x.prepareRetry)
	switch {
	case x.refused:
		return nil, err
	case x.resp != nil:
		resp, x.resp = x.resp, nil
		return resp, nil
	case x.last.noRetry == errIsPermanent:
		return nil, x.last.err // as it is, since http.Client looks for some errors by type
	}
	return nil, err
}

func (x *exchange) cleanUp() {
	if x.body != nil {
		x.body.Close()
	}
	if x.resp != nil {
		x.resp.Body.Close()
	}
}

func (x *exchange) tryHedged(permit Permit) {
	after := permit.grant.Lease().HedgeAfter()
	if after == 0 {
		x.try(permit)
		return
	}
	x.watchUploads()
	twin := new(*x)
	twin.body = nil
	defer twin.cleanUp()
	if x.runRace(&twin.call, after, func() { x.try(permit) }, twin.prepareHedge, twin.try) {
		x.resp, twin.resp = twin.resp, x.resp
	}
}

// prepareHedge waits for no upload, as GetBody may rewind the reader that the first attempt is using.
func (x *exchange) prepareHedge() (isReady bool) {
	if x.uploads == nil {
		x.body = x.req.Body
		return true
	}
	if !x.uploads.HaveEnded() {
		return false
	}
	body, err := x.req.GetBody()
	if err == nil {
		x.body = body
	}
	return err == nil
}

func (x *exchange) watchUploads() {
	if x.uploads == nil && httpx.HasBody(x.req) && x.req.GetBody != nil {
		x.uploads = new(httpx.Uploads)
	}
}

func (x *exchange) try(permit Permit) {
	sent, returned := new(sentRequest), false
	x.begin(&sent.attempt, permit)
	defer sent.endUnlessReturned(&returned)
	req := x.requestFor(&sent.attempt)
	var err error
	sent.marker.Run(func() { x.resp, err = x.base.RoundTrip(req) })
	if err != nil || x.resp == nil {
		x.resp = nil
		x.judgeError(&sent.attempt, cmp.Or(err, errNoResponse))
		returned = true
		x.advice = sent.end(&verdict{err: httpx.Redact(x.last.err), result: x.last.result}, nil)
		return
	}
	if sentAs := x.resp.Request; sentAs == nil || sentAs.Response == nil { // otherwise Base has followed a redirect
		x.resp.Request = x.req
	}
	x.judgeResponse(sent)
	sent.outcome = x.last.result.Outcome
	x.advice = sent.permit.grant.Report(&x.last.result)
	sent.permit.trace.tell(x.advice.News)
	returned = true
	sent.body.Wrap(sent.ctx, x.resp, sent)
}

// requestFor copies the caller's request only if an attempt needs something else.
func (x *exchange) requestFor(a *attempt) *http.Request {
	body := x.body
	x.body = nil
	x.watchUploads()
	ctx := a.ctx
	if httpx.NeedsProgress(x.req) {
		x.progress = new(httpx.Progress)
		ctx = x.progress.Watch(ctx)
	} else if x.uploads == nil && !x.lends && a.cancel == nil {
		return x.req
	}
	req := x.req.WithContext(ctx)
	req.Body = body
	if x.uploads != nil {
		x.uploads.Watch(req)
	}
	return req
}

func (x *exchange) judgeError(a *attempt, err error) {
	if withURL, ok := err.(*url.Error); ok { // from a Base that wraps a client; the URL may hold secrets
		err = withURL.Err
	}
	err = cmp.Or(x.ctx.Err(), err) // HTTP/1 would give only the cause
	x.accept(a, err, httpx.JudgeError(x.req, err, x.progress.IsUnsent()))
}

func (x *exchange) judgeResponse(sent *sentRequest) {
	v := httpx.JudgeResponse(x.req, x.resp)
	if v.Outcome != control.Success {
		sent.status = &StatusError{StatusCode: x.resp.StatusCode}
	}
	if x.classify != nil {
		v, sent.status = x.reclassify(v, sent.status)
	}
	x.accept(&sent.attempt, sent.status, v)
}

// reclassify puts ration's verdict to the caller's Classify, as an error.
func (x *exchange) reclassify(v httpx.Verdict, status error) (httpx.Verdict, error) {
	ours := status
	if v.Outcome == control.Throttled {
		ours = Throttled(ours, v.Wait)
	}
	if !v.Retryable {
		ours = Permanent(ours)
	}
	theirs := x.classify(httpx.Preview(x.resp), ours)
	if theirs == ours {
		return v, status
	}
	var judged verdict
	judged.judge(theirs)
	if judged.result.Outcome != control.Throttled { // a wait that the response names is still kept
		judged.wait = v.Wait
	}
	v.Outcome, v.Wait, v.Retryable = judged.result.Outcome, judged.wait, judged.noRetry == nil && httpx.IsReplayable(x.req)
	return v, theirs
}

// accept makes v the verdict on the last attempt.
func (x *exchange) accept(a *attempt, err error, v httpx.Verdict) {
	x.last = verdict{err: err, wait: v.Wait}
	x.last.result.Outcome, x.last.result.Quotas = v.Outcome, v.Quotas
	if v.Outcome == control.Throttled {
		x.last.result.Wait = v.Wait
	}
	if !v.Retryable {
		x.last.noRetry = errIsPermanent
	}
	x.weigh(a)
	x.last.markHeard()
}

// prepareRetry lets go of the last response only when it has a body to send again.
func (x *exchange) prepareRetry() error {
	x.body = x.req.Body
	if x.uploads != nil {
		x.body = nil
		if err := x.uploads.Stop(x.ctx, x.resp != nil && x.resp.ProtoMajor == 1); err != nil {
			return err
		}
		body, err := x.req.GetBody()
		if err != nil {
			return fmt.Errorf("the request's body cannot be replayed: %w", err)
		}
		x.body = body
	}
	if x.resp != nil {
		httpx.Discard(x.resp)
		x.resp = nil
	}
	return nil
}
