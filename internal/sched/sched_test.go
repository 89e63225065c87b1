package sched

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMarkersAreReadBackFromTheStack(t *testing.T) {
	outer, inner := Marker(0).plus(0xabcdef), Marker(0).plus(0x012340)
	outer.Run(func() {
		inner.Run(func() { assert.Equal(t, []Marker{inner, outer}, slices.Collect(markersOnStack)) })
		elsewhere := make(chan []Marker)
		go func() { elsewhere <- slices.Collect(markersOnStack) }()
		assert.Empty(t, <-elsewhere)
	})
}

func TestTheFastPathCountsSlotsUntilItIsClosed(t *testing.T) {
	var f fastPath
	f.open(1, 3)
	assert.True(t, f.acquire(2))
	assert.False(t, f.acquire(2))
	assert.False(t, f.release(4))
	assert.True(t, f.release(1))
	assert.Equal(t, 2, f.close())
	assert.False(t, f.acquire(1))
}
