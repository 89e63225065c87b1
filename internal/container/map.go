package container

import "maps"

// A Map shrinks as it empties, which Go's own does not.
type Map[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

// Len is the number of entries.
func (m *Map[K, V]) Len() int { return len(m.entries) }

// Get returns the zero value for a key that is missing.
func (m *Map[K, V]) Get(key K) V { return m.entries[key] }

// Values yields every value, in no order. m must not change meanwhile.
func (m *Map[K, V]) Values(yield func(V) bool) { maps.Values(m.entries)(yield) }

// Set adds or replaces an entry.
func (m *Map[K, V]) Set(key K, value V) {
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
	m.peak = max(m.peak, len(m.entries))
}

// Delete does nothing for a key that is missing.
func (m *Map[K, V]) Delete(key K) {
	delete(m.entries, key)
	if m.peak > smallSize && len(m.entries) < m.peak/4 {
		smaller := make(map[K]V, len(m.entries))
		maps.Copy(smaller, m.entries)
		m.entries, m.peak = smaller, len(smaller)
	}
}
