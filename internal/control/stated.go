package control

import (
	"time"

	"github.com/ration/ration/internal/container"
)

// A Statement is what one response says of the quotas that its request counted against.
type Statement struct {
	Resource uint64 // a digest that tells apart the quotas of one credential
	Counts   []Count
	PerRoute bool // routes that begin alike do not share them
}

// A Count is the state of one quota.
type Count struct {
	Name             uint64  // a digest, which is the same in every Statement
	Limit, Remaining float64 // Limit is 0 if it is not given
	Reset            time.Duration
	ResetIsDate      bool // so it was counted from when the response was sent, and not from when the request came
	Refills          bool // steadily, and Reset is when it will be full; otherwise all comes back at Reset
	IsTokens         bool // otherwise a request counts 1
}

// stated is the controller for the quotas that a service states in its responses. It finds each call's account from what
// was said to earlier calls with the same credential and route, or failing that a like one.
type stated struct {
	accounts recent[accountID, *account]
	paths    recent[pathID, *account] // nil for a path on which nothing is stated
	unplaced container.Ring[*Call]    // calls in flight that have no account, and some that have ended
	latest   *account
	until    Time
}

type accountID struct{ credential, resource uint64 }

// A pathID is a route or a family under one credential, or with neither, any other path.
type pathID struct{ credential, route, family uint64 }

// A statedMark is what stated knows of a call.
type statedMark struct {
	account         *account
	number          int // among its account's calls
	hasEnded        bool
	explainsRefusal bool
}

// recent is a map that forgets what was put in longest ago.
type recent[K comparable, V any] struct{ current, previous map[K]V }

func (r *recent[K, V]) get(key K) (value V, found bool) {
	if value, found = r.current[key]; !found {
		value, found = r.previous[key]
	}
	return value, found
}

func (r *recent[K, V]) put(key K, value V) {
	const most = 1024
	if r.current == nil || len(r.current) >= most {
		r.previous, r.current = r.current, map[K]V{}
	}
	r.current[key] = value
}

// find returns call's account, or nil, and whether that is only presumed from the credential.
func (s *stated) find(call *Call) (a *account, isPresumed bool) {
	if s.latest == nil || !call.IsRequest {
		return nil, false
	}
	if a := call.History.refusedBy; a != nil { // one route may lead to several, such as one for each model
		return a, false
	}
	for _, id := range [...]pathID{{call.Credential, call.Route, 0}, {call.Credential, 0, call.Family}} {
		if a, found := s.paths.get(id); found {
			return a, false
		}
	}
	a, _ = s.paths.get(pathID{credential: call.Credential})
	return a, true
}

func (s *stated) Admit(now Time, call *Call) Verdict {
	a, isPresumed := s.find(call)
	if a == nil {
		return Verdict{}
	}
	v := a.admit(now, call)
	if isPresumed { // one call at a time goes to find out, and the rest wait apart for its answer
		v = Verdict{At: min(v.At, a.nextScout), Lane: v.Lane | presumedBit}
	}
	return v
}

func (s *stated) Started(now Time, call *Call) {
	if !call.IsRequest {
		return
	}
	s.until = max(s.until, now.Add(evidenceMemory))
	if a, isPresumed := s.find(call); a != nil {
		a.add(now, call, isPresumed)
		return
	}
	// Going round keeps the ring to about the calls in flight, even behind one that never ends.
	for range min(2, s.unplaced.Len()) {
		if old := s.unplaced.Pop(); !old.stated.hasEnded && old.stated.account == nil {
			s.unplaced.Push(old)
		}
	}
	s.unplaced.Push(call)
}

func (s *stated) Finished(now Time, call *Call, result Result, advice *Advice) {
	if result.Quotas == nil { // it may never have reached the service; if it did, the next statement will show that
		_, isPresumed := s.find(call)
		if charged := call.stated.account; charged != nil {
			charged.cancel(call)
			if isPresumed && result.Outcome == Success {
				s.place(call, nil)
			}
		}
		call.stated.hasEnded = true
		return
	}
	a := s.account(now, call, result.Quotas) // which may take the call in
	if charged := call.stated.account; charged != a {
		if charged != nil {
			charged.cancel(call)
		}
		a.add(now, call, false)
	}
	call.stated.hasEnded = true
	a.observe(now, call, result, advice)
	s.latest, s.until = a, max(s.until, a.expiry())
	if result.Quotas.PerRoute {
		s.paths.put(pathID{call.Credential, call.Route, 0}, a)
		return
	}
	s.place(call, a)
	s.paths.put(pathID{credential: call.Credential}, a)
}

func (s *stated) place(call *Call, a *account) {
	s.paths.put(pathID{call.Credential, call.Route, 0}, a)
	s.paths.put(pathID{call.Credential, 0, call.Family}, a)
}

// account finds or makes one. A new one takes in the calls like this one that are already in flight.
func (s *stated) account(now Time, call *Call, statement *Statement) *account {
	id := accountID{call.Credential, statement.Resource}
	a, found := s.accounts.get(id)
	if !found {
		a = &account{lane: Lane(id.credential*7+id.resource*11)<<laneBits | quotaBit}
		var inFlight []*Call
		for i := range s.unplaced.Len() {
			if c := *s.unplaced.At(i); !c.stated.hasEnded && c.stated.account == nil && c.Credential == call.Credential {
				inFlight = append(inFlight, c)
			}
		}
		a.adopt(now, inFlight)
	}
	s.accounts.put(id, a)
	return a
}

func (s *stated) resumesIn(now Time) time.Duration {
	if s.latest == nil {
		return 0
	}
	return s.latest.spentFor(now)
}

func (s *stated) Expiry() Time { return s.until }
func (s *stated) Reset()       { *s = stated{} }
