package rationotel

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	limiterAttr  = attribute.Key("ration.limiter")
	instanceAttr = attribute.Key("ration.instance")
	keyAttr      = attribute.Key("ration.key")
	outcomeAttr  = attribute.Key("ration.outcome")
	attemptAttr  = attribute.Key("ration.attempt")
	priorityAttr = attribute.Key("ration.priority")
)

// labels are one key's attributes, in the forms that instruments take. They are made once, so that recording a value
// allocates nothing.
type labels struct {
	record     []metric.RecordOption
	observe    []metric.ObserveOption
	add        []metric.AddOption
	addOutcome [len(outcomeNames)][]metric.AddOption
}

func newLabels(limiter []attribute.KeyValue, key ...attribute.KeyValue) *labels {
	attrs := slices.Concat(limiter, key)
	option := metric.WithAttributes(attrs...)
	l := &labels{
		record:  []metric.RecordOption{option},
		observe: []metric.ObserveOption{option},
		add:     []metric.AddOption{option},
	}
	for i, name := range outcomeNames {
		l.addOutcome[i] = []metric.AddOption{metric.WithAttributes(append(attrs, outcomeAttr.String(name))...)}
	}
	return l
}

// A labeler gives each key of a limiter its labels. It never takes them back, because the SDK keeps every series that
// it has seen: a label that moved to another key would add to their number.
type labeler struct {
	limiter           []attribute.KeyValue
	maxKeys           int
	unkeyed, overflow *labels

	mu   sync.RWMutex
	keys map[string]*labels
}

func newLabeler(maxKeys int, limiter ...attribute.KeyValue) *labeler {
	return &labeler{
		limiter: limiter, maxKeys: maxKeys, keys: map[string]*labels{},
		unkeyed: newLabels(limiter), overflow: newLabels(limiter, keyAttr.String(Overflow)),
	}
}

// find returns nil for a key that has no label yet, but could have one.
func (l *labeler) find(key string) *labels {
	if key == "" { // an Event does not tell the empty key from none
		return l.unkeyed
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.findLocked(key)
}

func (l *labeler) findLocked(key string) *labels {
	if found := l.keys[key]; found != nil {
		return found
	}
	if len(l.keys) >= l.maxKeys || key == Overflow {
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
		key = strings.Clone(key) // it may be part of a far longer string
		found = newLabels(l.limiter, keyAttr.String(exportable(key)))
		l.keys[key] = found
	}
	return found
}

// exportable quotes text that is not valid UTF-8, which exporters reject. Replacing the bad bytes would merge keys.
func exportable(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strconv.Quote(s)
}
