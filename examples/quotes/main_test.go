package main

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration/examples/internal/web"
)

func TestLookupsAreBatchedAndLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := new(api)
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out, NewClient(&http.Client{Transport: web.InProcess{Handler: api}}, "http://api"), api))
		assert.Contains(t, out.String(), "limit 4: 512 lookups made, 22 requests sent, at most 4 at once")
		assert.Contains(t, out.String(), "limit 2: 512 lookups made, 22 requests sent, at most 2 at once")
	})
}
