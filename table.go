package ration

import "maps"

// A table is a map that gives its memory back as it empties, which Go's own does not. The zero value is empty.
type table[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

func (t *table[K, V]) set(key K, value V) {
	if t.entries == nil {
		t.entries = map[K]V{}
	}
	t.entries[key] = value
	t.peak = max(t.peak, len(t.entries))
}

func (t *table[K, V]) delete(key K) {
	delete(t.entries, key)
	if t.peak > smallBuffer && len(t.entries) < t.peak/4 {
		smaller := make(map[K]V, len(t.entries))
		maps.Copy(smaller, t.entries)
		t.entries, t.peak = smaller, len(smaller)
	}
}
