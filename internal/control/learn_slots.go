package control

import "math"

// slotEvidence tells a limit on slots from a limit on rate. A slot limit refuses a call exactly when more are in
// flight than it has ever accepted. A rate limit refuses at levels that it accepted a moment before.
type slotEvidence struct {
	score float64 // above 0: slots. It has some inertia, since other clients blur the picture.
	peak  int     // the most slots that were in use without a refusal

	// Of the refusals that are adding up to a wave. Calls overtake each other, so no single one is proof.
	records  int  // how many more of them were at a record level than were not
	clear    bool // one was above the peak, and not only near it
	accepted int  // the fewest slots in use beside one that was
}

// rank is lenient above a settled window. The peak may be a little too high there, from calls that were counted
// though the service had finished or refused them.
func (e *slotEvidence) rank(level int, settledWindow float64) (record, nearRecord bool) {
	record = level > e.peak
	nearRecord = record || settledWindow > 0 && float64(level) > max(settledWindow, 0.9*float64(e.peak))
	e.peak = max(e.peak, level)
	return record, nearRecord
}

func (e *slotEvidence) refused(st stamp) {
	if st.nearRecord {
		e.peak = min(e.peak, st.level-1)
	}
}

func (e *slotEvidence) count(st stamp, slots int, first bool) {
	if first {
		e.records, e.accepted, e.clear = 0, math.MaxInt, false
	}
	e.clear = e.clear || st.record
	if st.nearRecord {
		e.records, e.accepted = e.records+1, min(e.accepted, st.level-slots)
	} else {
		e.records--
	}
}

// weigh counts a wave, given the window if there is one and the calls accepted since the last wave.
func (e *slotEvidence) weigh(window int, acceptedSince float64, r refusal) {
	switch {
	case e.records <= 0 && window > 0 && r.others <= window/2: // a collapse: a quota has run out
		e.score = min(e.score-1, 0)
	case e.records <= 0:
		e.score = max(e.score-1, -3)
		if window > 0 { // else waves that alternate would cancel out
			e.score -= 0.5
		}
	case !e.clear:
	case window > 0 || r.wait > 0 || acceptedSince > 1.5*float64(e.accepted+1):
		// Otherwise a pace was still filling the pipeline, when every call sets a record.
		e.score = min(e.score+1, 2)
	}
}

// window is the estimate after a wave, and how far the calls still in flight may lower it if they are refused.
func (e *slotEvidence) window(r refusal) (window, floor int) {
	switch {
	case e.records <= 0:
		return r.others, 0
	case r.wait > 0:
		return e.accepted, e.accepted
	}
	return e.accepted, e.accepted - e.accepted/11
}
