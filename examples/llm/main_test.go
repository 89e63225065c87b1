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

func TestOnlyThePlainClientLosesPrompts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		var out strings.Builder
		require.NoError(t, compare(t.Context(), &out, mux, "http://api", web.InProcess{Handler: mux}))
		assert.Regexp(t, `plain +\S+ +\d\d+ +\d\d+\n`, out.String())
		assert.Regexp(t, `ration +8\.\d\ds +[0-4] +0\n`, out.String(), "within a tenth of the ideal time, with at most 2 in 100 refused")
		assert.Regexp(t, `\|#+\.+\|  \|#+\|\n$`, out.String(), "only ration's last bar is full")
	})
}
