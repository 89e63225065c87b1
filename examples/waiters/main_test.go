package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out))
		assert.Contains(t, out.String(), "4 running")
		assert.NotContains(t, out.String(), "5 running")
		assert.Contains(t, out.String(), "job  1 waited 600ms\njob  2 waited 200ms\n")
	})
}
