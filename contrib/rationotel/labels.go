package rationotel

import (
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// A labeler gives each key its metric attributes. It never takes a label back, because the SDK keeps every series that
// it has seen: a label that moved to another key would add to their number.
type labeler struct {
	name              attribute.KeyValue
	maxKeys           int
	unkeyed, overflow *labels

	mu   sync.RWMutex
	keys map[string]*labels
}

// labels are made once for each key, as sorting attributes into a set costs more than recording a value.
type labels struct{ option metric.MeasurementOption }

func newLabels(attrs ...attribute.KeyValue) *labels { return &labels{metric.WithAttributes(attrs...)} }

func newLabeler(name attribute.KeyValue, maxKeys int) *labeler {
	return &labeler{
		name: name, maxKeys: maxKeys, keys: map[string]*labels{},
		unkeyed: newLabels(name), overflow: newLabels(name, keyAttr.String(OverflowKey)),
	}
}

// find returns nil for a key that has no label yet, but could have one.
func (l *labeler) find(key string) *labels {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.findLocked(key)
}

func (l *labeler) findLocked(key string) *labels {
	switch found := l.keys[key]; {
	case key == "": // an Event does not tell the empty key from none
		return l.unkeyed
	case found != nil:
		return found
	case len(l.keys) >= l.maxKeys:
		return l.overflow
	}
	return nil
}

func (l *labeler) findOrAdd(key string) *labels {
	if found := l.find(key); found != nil {
		return found
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	found := l.findLocked(key)
	if found == nil {
		found = newLabels(l.name, keyAttr.String(validUTF8(key)))
		l.keys[key] = found
	}
	return found
}

// validUTF8 is needed because any string is a key, and exporters reject invalid text.
func validUTF8(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
