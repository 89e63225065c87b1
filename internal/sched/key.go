package sched

import (
	"github.com/ration/ration/internal/container"
	"github.com/ration/ration/internal/control"
)

// A Target is what a call asks for.
type Target struct {
	Key    string
	Keyed  bool // if not, the call counts only against the total
	Weight int
}

// A key is what the scheduler knows about one key. Calls without a key share one that has no limits of its own.
type key struct {
	pool
	s      *Scheduler
	name   string
	calls  int // in progress, weightless ones included; not kept for calls without a key
	queues keyQueues
	shed   *keyCandidates

	// These belong to the keyTable.
	keyless bool
	pinned  bool // it is never forgotten, because it has a setting of its own
	spare   bool // it is in keyTable.spares
	expiry  container.Node[*key]
}

// addCall counts a call in, or out if sign is -1.
func (k *key) addCall(sign int) {
	if !k.keyless {
		k.calls += sign
	}
}

func (k *key) holds(slots int) bool { return k.running >= slots && (k.keyless || k.calls > 0) }

// A keyTable makes keys as they are used, and forgets them once they are the same as new ones. There is no timer
// for that: the next use of the scheduler does it.
type keyTable struct {
	s        *Scheduler
	keyless  key
	named    container.Map[string, *key]
	expiring alarms[*key]         // idle keys whose controllers still remember something
	spares   container.Ring[*key] // keys that were as good as new when last seen
}

// mostSpares is how many forgotten keys keep their memory, so that keys used in turn are not made anew each time.
const mostSpares = 64

func (t *keyTable) init(s *Scheduler) {
	t.s = s
	t.keyless = key{pool: pool{limit: Unlimited, controls: control.NewSet(s.config.Keyless)}, s: s, keyless: true, pinned: true}
	t.keyless.queues.init(&t.keyless)
}

// get finds or makes a target's key. The caller must refresh it before unlocking.
func (t *keyTable) get(target Target) *key {
	if !target.Keyed {
		return &t.keyless
	}
	if k := t.named.Get(target.Key); k != nil {
		return k
	}
	return t.add(target.Key)
}

func (t *keyTable) add(name string) *key {
	k := &key{pool: pool{limit: t.s.config.KeyLimit, controls: control.NewSet(t.s.config.EachKey)}, s: t.s, name: name}
	k.queues.init(k)
	k.expiry.Item = k
	t.named.Set(name, k)
	return k
}

func (t *keyTable) all(yield func(*key) bool) {
	if yield(&t.keyless) {
		t.named.Values(yield)
	}
}

// noteSettings must follow a change to k's limit, rates or pause.
func (t *keyTable) noteSettings(k *key) {
	if !k.keyless {
		usual := control.NewSet(t.s.config.EachKey)
		k.pinned = k.paused || k.limit != t.s.config.KeyLimit || !k.controls.SameRates(&usual)
	}
}

func (k *key) inUse() bool { return k.pinned || k.calls > 0 || k.waiting > 0 }

// retire forgets k, now or when its controllers have, unless it is in use.
func (t *keyTable) retire(k *key) {
	if !k.inUse() {
		t.retireIdle(k)
	}
}

func (t *keyTable) retireIdle(k *key) {
	if k.spare && k.controls.Empty() && k.runs == (runTimes{}) && !k.expiry.Queued() {
		return
	}
	if at := k.controls.Expiry(); !t.s.clock.reached(at) {
		t.expiring.set(&k.expiry, at)
		return
	}
	t.expiring.set(&k.expiry, control.Never)
	k.reset()
	if k.spare {
		return
	}
	k.spare = true
	t.spares.Push(k)
	if t.spares.Len() > mostSpares {
		oldest := t.spares.Pop()
		oldest.spare = false
		if !oldest.inUse() && !oldest.expiry.Queued() {
			t.named.Delete(oldest.name)
		}
	}
}

func (t *keyTable) anyExpiring() bool { return !t.expiring.heap.Empty() }

func (t *keyTable) forgetExpired() {
	for t.anyExpiring() && t.s.clock.now() >= t.expiring.next() {
		k := t.expiring.first()
		t.expiring.set(&k.expiry, control.Never)
		t.retire(k)
	}
}

func (t *keyTable) resetAll() {
	for k := range t.all {
		k.reset()
	}
	t.expiring.ringAll()
}
