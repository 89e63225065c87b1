package httpx

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration/internal/control"
)

func get(path string) *http.Request { return httptest.NewRequest(http.MethodGet, path, nil) }

func header(lines string) http.Header {
	h := http.Header{"Date": {"Sat, 02 Jan 2027 15:00:00 GMT"}}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(line, ":")
		h.Add(name, strings.TrimSpace(value))
	}
	return h
}

func TestRoutesFoldIDs(t *testing.T) {
	assert.Equal(t, Route(get("/v1/users/7")), Route(get("/v1/users/3f2504e0-4f89-11d3-9a0c-0305e82c3301/")))
	assert.NotEqual(t, Route(get("/v1/users/7")), Route(get("/v2/users/7")))
	assert.Equal(t, Family(get("/api/v3/repos/a/b")), Family(get("/repos/c")))
	assert.NotEqual(t, Family(get("/api/v3/repos")), Family(get("/api/v3/search")))
}

var statedQuotas = map[string]control.Count{
	"x-ratelimit-limit-tokens: 9000\nx-ratelimit-remaining-tokens: 10\nx-ratelimit-reset-tokens: 6m0s": {
		Limit: 9000, Remaining: 10, Reset: 6 * time.Minute, Refills: true, IsTokens: true},
	"anthropic-ratelimit-requests-limit: 50\nanthropic-ratelimit-requests-remaining: 49\nanthropic-ratelimit-requests-reset: 2027-01-02T15:00:02Z": {
		Limit: 50, Remaining: 49, Reset: 2 * time.Second, ResetIsDate: true, Refills: true},
	"X-Shopify-Shop-Api-Call-Limit: 30/40":                                            {Limit: 40, Remaining: 10, Reset: 15 * time.Second, Refills: true},
	"X-RateLimit-Limit: 10, 10;w=1\nX-RateLimit-Remaining: 3.0\nX-RateLimit-Reset: 1": {Limit: 10, Remaining: 3, Reset: time.Second},
	"X-RateLimit-Remaining: 3\nX-RateLimit-Reset: 2027-01-02T15:04Z":                  {Remaining: 3, Reset: 4 * time.Minute, ResetIsDate: true},
}

func TestQuotasAreRead(t *testing.T) {
	for lines, want := range statedQuotas {
		s := readQuotas(get("/"), header(lines))
		require.NotNil(t, s, lines)
		want.Name = s.Counts[0].Name
		assert.Equal(t, []control.Count{want}, s.Counts, lines)
	}
}

func FuzzJudgeResponse(f *testing.F) {
	for lines := range statedQuotas {
		f.Add(uint16(429), lines, []byte(`{"type": "insufficient_quota"}`))
	}
	f.Add(uint16(403), "RateLimit: \"a\";r=0;t=5\nRetry-After: 1", []byte("secondary rate limit"))
	f.Fuzz(func(t *testing.T, status uint16, lines string, body []byte) {
		resp := &http.Response{StatusCode: int(status), Header: header(lines), Body: io.NopCloser(bytes.NewReader(body))}
		v := JudgeResponse(get("/"), resp)
		require.GreaterOrEqual(t, v.Wait, time.Duration(0))
		for i := 0; v.Quotas != nil && i < len(v.Quotas.Counts); i++ {
			c := v.Quotas.Counts[i]
			require.True(t, c.Limit >= 0 && c.Remaining >= 0 && !math.IsInf(c.Limit+c.Remaining, 0) && c.Reset >= 0, "%+v", c)
		}
		read, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.Equal(t, string(body), string(read))
	})
}
