package ration_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func replaceDefaultTransport(t *testing.T, replacement http.RoundTripper) {
	original := http.DefaultTransport
	t.Cleanup(func() { http.DefaultTransport = original })
	http.DefaultTransport = replacement
}

func TestServerTransportAsTheDefaultTransport(t *testing.T) {
	for name, wrap := range map[string]func(http.RoundTripper) http.RoundTripper{
		"itself":  func(tr http.RoundTripper) http.RoundTripper { return tr },
		"wrapped": func(tr http.RoundTripper) http.RoundTripper { return base(tr.RoundTrip) },
		"in another": func(tr http.RoundTripper) http.RoundTripper {
			return &ration.Transport{Base: tr, Retry: ration.RetryPolicy{Attempts: 1}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int64
			s := serve(t, false, func(w http.ResponseWriter, _ *http.Request) { requests.Add(1); w.WriteHeader(502) })
			policy := ration.RetryPolicy{Attempts: 2, Backoff: ration.Fixed(0)}
			replaceDefaultTransport(t, wrap(&ration.Transport{Limiter: ration.NewLimiter(1), Retry: policy}))
			for range 2 {
				resp, err := http.Get(s.URL)
				require.NoError(t, err)
				assert.Equal(t, 502, resp.StatusCode)
				assert.EqualValues(t, 2, requests.Swap(0))
			}
			http.DefaultClient.CloseIdleConnections()
		})
	}
}

func TestAMockInTheDefaultTransportIsUsed(t *testing.T) {
	replaceDefaultTransport(t, base(func(*http.Request) (*http.Response, error) { return reply(http.StatusTeapot, nil), nil }))
	tr := &ration.Transport{}
	for range 2 {
		resp, err := tr.RoundTrip(request(t.Context(), "GET", nil))
		require.NoError(t, err)
		assert.Equal(t, http.StatusTeapot, resp.StatusCode)
	}
}

func TestAMockMayMakeRequestsOfItsOwn(t *testing.T) {
	tr := &ration.Transport{}
	var paths []string
	replaceDefaultTransport(t, base(func(req *http.Request) (*http.Response, error) {
		paths = append(paths, req.URL.Path)
		if req.URL.Path == "/token" {
			return reply(http.StatusOK, nil), nil
		}
		token := req.Clone(req.Context())
		token.URL.Path = "/token"
		return tr.RoundTrip(token)
	}))
	req := request(t.Context(), "GET", nil)
	req.URL.Path = "/data"
	for range 2 {
		require.NoError(t, errOf(tr.RoundTrip(req)))
	}
	assert.Equal(t, []string{"/data", "/token", "/data", "/token"}, paths)
}
