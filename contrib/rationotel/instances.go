package rationotel

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/ration/ration"
)

// maxInstances bounds the series of a program that makes limiter after limiter with one option.
const maxInstances = 16

// An instance is what is kept for one limiter.
type instance struct {
	limiter weak.Pointer[ration.Limiter] // weak, because the meter provider holds on to every instance
	labeler *labeler
}

// instances are the limiters that one option was given to. An option only learns of them from their events.
type instances struct {
	name    string
	maxKeys int

	first atomic.Pointer[instance] // usually the only one, so it is found without a look-up
	all   sync.Map                 // from weak.Pointer[ration.Limiter] to *instance

	mu       sync.Mutex // for adding
	count    int
	overflow *labeler // shared by those beyond maxInstances
}

func (s *instances) findOrAdd(l *ration.Limiter) *instance {
	if first := s.first.Load(); first != nil && first.limiter.Value() == l {
		return first
	}
	pointer := weak.Make(l)
	if found, ok := s.all.Load(pointer); ok {
		return found.(*instance)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if found, ok := s.all.Load(pointer); ok {
		return found.(*instance)
	}
	added := &instance{limiter: pointer, labeler: s.nextLabeler()}
	s.all.Store(pointer, added)
	s.first.CompareAndSwap(nil, added)
	runtime.AddCleanup(l, s.all.Delete, any(pointer))
	return added
}

func (s *instances) nextLabeler() *labeler {
	name := limiterAttr.String(exportable(s.name))
	s.count++
	switch {
	case s.count == 1:
		return newLabeler(s.maxKeys, name)
	case s.count <= maxInstances:
		return newLabeler(s.maxKeys, name, instanceAttr.String(strconv.Itoa(s.count)))
	case s.overflow == nil:
		s.overflow = newLabeler(s.maxKeys, name, instanceAttr.String(Overflow))
	}
	return s.overflow
}

// alive yields the limiters that have not been garbage collected.
func (s *instances) alive(yield func(*ration.Limiter, *labeler) bool) {
	for _, value := range s.all.Range {
		instance := value.(*instance)
		if l := instance.limiter.Value(); l != nil && !yield(l, instance.labeler) {
			return
		}
	}
}
