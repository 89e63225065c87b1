// Package control decides when a key may start a call. Each kind of limit is a [Controller].
//
// It has no lock, clock or goroutine. The scheduler holds its own lock, and says what time it is.
package control

import "time"

// An Outcome is how an attempt ended.
type Outcome uint8

const (
	Ignored    Outcome = iota // the caller cancelled, or the call panicked: it says nothing about the service
	Success                   // the service answered
	Throttled                 // the service asked for fewer calls
	Failed                    // the attempt is worth repeating
	Overloaded                // it failed, perhaps from load
)

// A Call is one attempt, from when it asks to start until its outcome is known.
type Call struct {
	Slots    int // of its key's, that it takes; 0 if it is weightless or borrows them
	InFlight int // slots of the key's other calls that have no outcome yet, as of the moment that is being told
	Attempt  int // counted from 1
	Start    Time

	stamp stamp
}

// A Result is what is known when an attempt ends.
type Result struct {
	Outcome Outcome
	Wait    time.Duration // that the service asked for, before any other call; it may come with any outcome
	MaxWait time.Duration // a Wait above this is not kept
}

// A Verdict says when a call may start. The zero value lets it start now.
type Verdict struct {
	At       Time // when to ask again; Never if only another call's end can help
	Earliest Time // the call cannot start before this, whatever else happens
}

// And is the verdict of both controllers.
func (v Verdict) And(other Verdict) Verdict {
	return Verdict{At: max(v.At, other.At), Earliest: max(v.Earliest, other.Earliest)}
}

// Advice is what a key's controllers tell the caller of an attempt that has ended.
type Advice struct {
	ResumeAt  Time // the key starts nothing before this
	LosePlace bool // a retry should join the back of the line
}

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
