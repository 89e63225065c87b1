package main

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/ration/ration/examples/internal/web"
)

func TestOnlyTheDeadStationIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Transport: web.InProcess{Handler: flakyAPI()}}
		var out strings.Builder
		poll(t.Context(), &out, func(ctx context.Context, station string) ([]byte, error) {
			return web.Get(ctx, client, "http://api/"+station)
		})
		assert.Contains(t, out.String(), `["14 °C" "14 °C" "12 °C" "12 °C" "" "12 °C"]`)
		assert.Contains(t, out.String(), "1 of 6 failed; [4]")
	})
}
