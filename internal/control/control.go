// Package control decides when a key may start a call. Each kind of limit is a [Controller].
//
// It has no lock, clock or goroutine. The scheduler holds its own lock, and says what time it is.
package control

import (
	"cmp"
	"math/bits"
	"time"
)

// An Outcome is how an attempt ended.
type Outcome uint8

const (
	Ignored    Outcome = iota // the caller cancelled, or the call panicked: it says nothing about the service
	Success                   // the service answered
	Throttled                 // the service asked for fewer calls
	Failed                    // the attempt is worth repeating
	Overloaded                // it failed, perhaps from load
)

// isRefusal reports whether the service may have turned the call away for being one too many.
func (o Outcome) isRefusal() bool { return o == Throttled || o == Overloaded }

// Traits are what a caller says of its call. They stay with it from one attempt to the next.
type Traits struct {
	// RidesOutages asks for the key's health to be tracked, and for retries to be held while it is down.
	RidesOutages bool

	// If Scoped is set, the key is only a guess at what the service counts by. Pushback may then be narrowed to the
	// calls with one Route or one Credential.
	Scoped bool

	// IsRequest says that its answer may state quotas, and that the rest is set.
	IsRequest                 bool
	Route, Family, Credential uint64 // digests; a family is the routes that begin alike
	Size                      int    // in bytes
	MaxWait                   time.Duration

	Hedge   float64 // the share of calls like this one that may be hedged
	IsHedge bool

	// HasTimeout asks for its key's calls to be counted from the start. A timeout comes late, and means little without the
	// answers that came meanwhile.
	HasTimeout bool

	History History
}

// NeedControllers reports whether the call asks for any that its key may not have.
func (t *Traits) NeedControllers() bool { return t.IsRequest || t.Hedge > 0 || t.HasTimeout }

// A History is what a call's earlier attempts have shown. The zero value is that of a new call.
type History struct {
	firstFailure  Time
	lastStart     Time
	overtaken     bool     // it was refused again after another call had been accepted, so the fault may be its own
	isSuspect     bool     // it has been counted among the suspects
	timedOutAlone bool     // while later calls were accepted
	refusedBy     *account // whose stated quota explained its last refusal
	lacked        float64  // the share of a stated token quota that was too little for it
	held          bool     // for an outage
}

// A Call is one attempt, from when it asks to start until it is released.
type Call struct {
	Traits
	Attempt int // counted from 1
	Slots   int // of its key's, that it takes; 0 if it is weightless or borrows them

	Arrived, Deadline Time // both 0 if it has no deadline
	Start             Time

	Cost    int // the caller's estimate, if HasCost
	HasCost bool

	// For the quotas of the key or the total that is being asked or told.
	Charge   int  // 0 if it is Prepaid
	Prepaid  bool // by the call that it is nested in
	Reserved int  // for an earlier call in another of the key's queues

	HedgeAfter time.Duration // set when it starts; 0 if it is not to be hedged

	// The rest of the key, as of the moment that is being told.
	Load Load

	marks        [scopesPerCall]mark
	charges      []*charge
	stated       statedMark
	timed        roundMark
	standing     standing
	healthNumber int // among the attempts that health has seen
}

// A Load is the other calls on a key.
type Load struct {
	InFlight int // slots of those that have no outcome yet
	Open     int // the same, with those whose responses are still being read
	Waiting  int
	Retries  int // of those that are waiting
}

// A Result is what is known when an attempt ends.
type Result struct {
	Outcome    Outcome
	Wait       time.Duration // that the service asked for, before any other call
	Spread     time.Duration // to add to that, so that clients do not all return at once
	Quotas     *Statement    // or nil
	IsUnjudged bool          // it ran to its end, but the caller has not said how that went
	TimedOut   bool          // the attempt had its whole Timeout
	MaxWait    time.Duration // the longest that the caller will wait for the service
}

// IsPushback reports whether a key that has no controllers needs to hear of r.
func (r Result) IsPushback() bool { return r.Outcome.isRefusal() }

// A Verdict says when a call may start. The zero value lets it start now.
type Verdict struct {
	At       Time  // when to ask again; Never if only another call's end can help
	Earliest Time  // the call cannot start before this, whatever else happens
	Err      error // it is not to start at all

	// Lane is set if the verdict is for only some of the key's calls, so that the others must not wait behind this
	// one. Calls that are held for the same reason get the same Lane. A call that may start now still goes behind any
	// that are in its Lane.
	Lane Lane
}

// A Lane names some of a key's calls. Zero is all of them.
type Lane uint64

// The low bits of a Lane say why its calls wait, and the rest say which scope they are in.
const (
	heldBit Lane = 1 << iota
	scopeBit
	quotaBit
	presumedBit
	adaptiveBit
	turnBit

	patienceBits = iota             // where the size of a call's patience begins
	laneBits     = patienceBits + 7 // room for a bits.Len64
)

// IsHeld reports whether the lane's calls are waiting for an outage to end. That is a back-off, and not a queue.
func (l Lane) IsHeld() bool { return l&heldBit != 0 }

// sparing is for a limit that is only a guess, which never kills: it holds a call for a quarter of the time that it can spare,
// which leaves some for retries. The call gets a lane in which it is behind none that would wait much longer.
func (v Verdict) sparing(call *Call, latency time.Duration, lane Lane) Verdict {
	if call.Deadline == 0 {
		return Verdict{At: v.At, Lane: lane}
	}
	patience := max((call.Deadline.Sub(call.Arrived)-latency)/4, 1)
	return Verdict{At: min(v.At, call.Arrived.Add(patience)), Lane: lane | Lane(bits.Len64(uint64(patience)))<<patienceBits}
}

// And is the verdict of both controllers.
func (v Verdict) And(other Verdict) Verdict {
	if other.At > v.At {
		v, other = other, v
	}
	return Verdict{v.At, max(v.Earliest, other.Earliest), cmp.Or(v.Err, other.Err), cmp.Or(v.Lane, other.Lane)}
}

// laned drops the Lane from a verdict that holds nothing back.
func (v Verdict) laned(now Time) Verdict {
	if v.At <= now {
		v.Lane = 0
	}
	return v
}

// Advice is what a key's controllers tell the caller of an attempt that has ended.
type Advice struct {
	History  History // for the next attempt
	ResumeAt Time    // the call cannot start again before this

	// Refund is how much of the attempt, from 0 to 1, should not count against the call's number of attempts.
	Refund float64

	Backoff   Backoff
	LosePlace bool  // a retry should join the back of the line
	News      *News // or nil
	Stop      error // why there should be no retry, or nil
}

// A Backoff is how much of its usual back-off a retry needs.
type Backoff uint8

const (
	UsualBackoff  Backoff = iota
	CappedBackoff         // it has more attempts than usual, but should not take longer over them
	ShortBackoff          // the key's limits decide when it starts
	NoBackoff             // it is to wait in line for an outage to end
)

// A Controller is one kind of limit on one key, or on the total.
type Controller interface {
	// Admit says when call may start. It changes nothing, as it may be asked many times.
	Admit(now Time, call *Call) Verdict
	// Started is told of every call that starts.
	Started(now Time, call *Call)
	// Finished is told once of every call that started, also if that was before the controller was made.
	Finished(now Time, call *Call, result Result, advice *Advice)
	// Expiry is when a new controller would do as well, if nothing else happens. It is 0 for a new one.
	Expiry() Time
	// Reset forgets everything but the configuration.
	Reset()
}
