package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheLastScriptStartsFirstOnlyByPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		download := func(context.Context, string) error { time.Sleep(downloadTime); return nil }
		for byPriority, want := range map[bool]string{false: "script-18  ....................#", true: "script-18  #"} {
			var out strings.Builder
			require.NoError(t, timeline(t.Context(), &out, "host", download, byPriority))
			assert.Contains(t, out.String(), want)
		}
	})
}
