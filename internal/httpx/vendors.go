package httpx

import (
	"net/http"
	"time"
)

// This file is all that is particular to one vendor. Header names are in canonical form.

// A quotaRow names the headers that state one quota.
type quotaRow struct {
	limit, remaining  string
	resetAfter, reset string // the first that is present counts

	usedOfLimit string        // in place of all those, one header such as 32/40
	drainsIn    time.Duration // for that form, when it is full

	refills, isTokens, perRoute bool
}

func windowRow(prefix string) quotaRow {
	return quotaRow{limit: prefix + "Limit", remaining: prefix + "Remaining", resetAfter: prefix + "Reset-After", reset: prefix + "Reset"}
}

func bucketRow(prefix, suffix string, isTokens bool) quotaRow {
	return quotaRow{limit: prefix + "Limit" + suffix, remaining: prefix + "Remaining" + suffix, reset: prefix + "Reset" + suffix, refills: true, isTokens: isTokens}
}

func (r quotaRow) forEachRoute() quotaRow {
	r.perRoute = true
	return r
}

var quotaRows = [...]quotaRow{
	windowRow("X-Ratelimit-"),                     // GitHub, Discord, Reddit, Envoy, Jira, Azure DevOps
	windowRow("X-Rate-Limit-").forEachRoute(),     // X, Okta
	windowRow("Ratelimit-"),                       // early IETF drafts
	bucketRow("X-Ratelimit-", "-Requests", false), // OpenAI
	bucketRow("X-Ratelimit-", "-Tokens", true),
	bucketRow("Anthropic-Ratelimit-Requests-", "", false),
	bucketRow("Anthropic-Ratelimit-Tokens-", "", true),
	bucketRow("Anthropic-Ratelimit-Input-Tokens-", "", true),
	bucketRow("Anthropic-Ratelimit-Output-Tokens-", "", true),
	{usedOfLimit: "X-Shopify-Shop-Api-Call-Limit", drainsIn: 20 * time.Second, refills: true},
}

// resourceHeaders name which of a credential's quotas a response is about: GitHub's and Discord's.
var resourceHeaders = [...]string{"X-Ratelimit-Resource", routeResourceHeader}

// routeResourceHeader names a quota that only some routes share.
const routeResourceHeader = "X-Ratelimit-Bucket"

// shouldRetryHeaders say true or false: OpenAI's and Anthropic's, and Stripe's.
var shouldRetryHeaders = [...]string{"X-Should-Retry", "Stripe-Should-Retry"}

// errorTypeHeader is where some AWS services put the code that others put in the body.
const errorTypeHeader = "X-Amzn-Errortype"

// An errorRow tells an error by its status and some text near the start of its body.
type errorRow struct {
	statuses []int
	texts    []string
	isSpent  bool          // the account has no credit, which no retry can cure; otherwise it is throttling
	wait     time.Duration // if the response names none
}

var errorRows = [...]errorRow{
	{statuses: []int{http.StatusTooManyRequests}, texts: []string{"insufficient_quota"}, isSpent: true},                             // OpenAI
	{statuses: []int{http.StatusForbidden, http.StatusTooManyRequests}, texts: []string{"secondary rate limit"}, wait: time.Minute}, // GitHub
	{statuses: []int{http.StatusForbidden}, texts: []string{`ateLimitExceeded"`, `"RATE_LIMIT_EXCEEDED"`}},                          // Google
	{statuses: []int{http.StatusBadRequest, http.StatusForbidden, http.StatusServiceUnavailable}, texts: []string{ // AWS
		"ThrottlingException", "ThrottledException", "TooManyRequestsException", "ProvisionedThroughputExceededException",
		"RequestLimitExceeded", "BandwidthLimitExceeded", ">Throttling<", ">RequestThrottled<", ">SlowDown<", ">PriorRequestNotComplete<",
	}},
}

// Statuses that net/http has no name for.
const (
	statusOverloaded              = 529      // Anthropic
	firstCDNStatus, lastCDNStatus = 520, 524 // Cloudflare could not get an answer from the origin
)
