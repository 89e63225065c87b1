package main

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ration/ration/examples/internal/web"
)

func TestOnlyThePlainClientLosesItems(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &web.ThrottledAPI{Limit: 8, Latency: 20 * time.Millisecond}
		var out strings.Builder
		compare(t.Context(), &out, api, "http://api", web.InProcess{Handler: api})
		assert.Regexp(t, `plain +\S+ +592 +592\nration +1\.[56]\ds +\d\d? +0\n`, out.String())
	})
}

func TestFetchEachReportsEveryURL(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/item", &web.ThrottledAPI{Limit: 1})
	var out strings.Builder
	failed := fetchEach(t.Context(), &out, &http.Client{Transport: web.InProcess{Handler: mux}}, []string{"http://api/gone", "http://api/item"})
	assert.Equal(t, 1, failed)
	assert.Equal(t, "http://api/gone: 404 Not Found\nhttp://api/item: 3 bytes\n", out.String())
}
