package integration

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// A gitHubQuota is the primary rate limit of one resource: a count of requests in a fixed window.
type gitHubQuota struct {
	resource string
	limit    int
	window   time.Duration

	mu    sync.Mutex
	used  int
	reset time.Time
}

func (q *gitHubQuota) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if now := time.Now(); !now.Before(q.reset) {
		q.used, q.reset = 0, roundUp(now.Add(q.window))
	}
	respond := replyJSON(http.StatusForbidden, `{"message":"API rate limit exceeded for user ID 1."}`)
	if q.used < q.limit {
		q.used++
		respond = replyJSON(http.StatusOK, `{}`)
	}
	h := w.Header()
	h.Set("X-Ratelimit-Limit", strconv.Itoa(q.limit))
	h.Set("X-Ratelimit-Remaining", strconv.Itoa(q.limit-q.used))
	h.Set("X-Ratelimit-Used", strconv.Itoa(q.used))
	h.Set("X-Ratelimit-Reset", strconv.FormatInt(q.reset.Unix(), 10))
	h.Set("X-Ratelimit-Resource", q.resource)
	respond(w, r)
}

func gitHubClient(t *testing.T, httpClient *http.Client, url string) *github.Client {
	options := []github.ClientOptionsFunc{
		github.WithHTTPClient(httpClient),
		github.WithDisableRateLimitCheck(),
	}
	client, err := github.NewClient(append(options, github.WithURLs(&url, &url), github.WithAuthToken(dummySecret))...)
	require.NoError(t, err)
	return client
}

func getRepository(ctx context.Context, client *github.Client, number int) error {
	_, _, err := client.Repositories.Get(ctx, "owner", "repo"+strconv.Itoa(number))
	return err
}

// With go-github's own rate check, the calls made while the quota is spent would fail without reaching ration.
func TestGitHubCallsWaitForTheQuotaToReset(t *testing.T) {
	t.Parallel()
	const calls, workers = 20, 4
	core := &gitHubQuota{resource: "core", limit: calls / 2, window: time.Second}
	api := serve(t, core.ServeHTTP)
	client := gitHubClient(t, defaultClient(), api.url)
	numbers := make([]int, calls)
	for i := range numbers {
		numbers[i] = i
	}

	_, err := ration.Map(bounded(t), numbers, workers, func(ctx context.Context, number int) (struct{}, error) {
		return struct{}{}, getRepository(ctx, client, number)
	})

	require.NoError(t, err)
	assert.EqualValues(t, calls, api.requests.Load(), "none is refused")
}

func TestGitHubSpentSearchQuotaDoesNotStallCore(t *testing.T) {
	const coreCalls = 10
	core := &gitHubQuota{resource: "core", limit: 5000, window: time.Hour}
	search := &gitHubQuota{resource: "search", limit: 3, window: time.Minute}
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/search/") {
			search.ServeHTTP(w, r)
		} else {
			core.ServeHTTP(w, r)
		}
	})
	client, ctx := gitHubClient(t, defaultClient(), api.url), bounded(t)
	for range search.limit {
		_, _, err := client.Search.Repositories(ctx, "query", nil)
		require.NoError(t, err)
	}

	_, _, err := client.Search.Repositories(ctx, "query", nil)
	assert.ErrorIs(t, err, context.DeadlineExceeded, "the search quota resets after the deadline")
	for number := range coreCalls {
		require.NoError(t, getRepository(ctx, client, number))
	}
	assert.EqualValues(t, search.limit+coreCalls, api.requests.Load())
}

func TestGitHubSecondaryLimitIsWaitedOut(t *testing.T) {
	t.Parallel()
	refusal := replyJSON(http.StatusForbidden, `{"message":"You have exceeded a secondary rate limit."}`)
	api := serve(t, refuseFirst(1, withHeader("Retry-After", "1", refusal), replyJSON(http.StatusOK, `{}`)))
	began := time.Now()
	require.NoError(t, getRepository(bounded(t), gitHubClient(t, defaultClient(), api.url), 1))
	assert.GreaterOrEqual(t, time.Since(began), time.Second)
	assert.EqualValues(t, 2, api.requests.Load())
}
