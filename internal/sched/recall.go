package sched

import "container/list"

// A recall is a lender's wait to have its slots back.
type recall struct {
	element  *list.Element
	returned chan struct{}
}

// recallAndUnlock is for a holder that has stopped waiting. If its slots are on loan by a claim that isOver, it
// blocks until the borrower has ended or has been given slots of its own.
func (ls *loans) recallAndUnlock(lender *Lease, isOver func(*claim) bool) {
	var returned chan struct{}
	if b := lender.nesting.borrower; b != nil && !b.forced && b.nesting.via.lease == lender && isOver(b.nesting.via) {
		if b.nesting.recalled == nil {
			b.nesting.recalled = &recall{ls.recalled.PushBack(b), make(chan struct{})}
		}
		returned = b.nesting.recalled.returned
	}
	ls.s.dispatch()
	ls.s.unlock()
	if returned != nil {
		<-returned
	}
}

func (ls *loans) anyRecalled() bool { return ls.recalled.Len() > 0 }

// settleRecalls comes before any waiter is started, since the lenders are calls that are already running.
func (ls *loans) settleRecalls() {
	for borrower := range ls.recalledLeases {
		if !ls.s.total.fits(1) {
			return
		}
		lender := borrower.nesting.lender
		above := borrower.nesting.chain.splitAbove(lender)
		ls.refreshKeys(above)
		ls.offer(lender)
		if above != nil {
			ls.endRecall(borrower)
		}
	}
}

// recalledLeases allows endRecall for the one that it yields.
func (ls *loans) recalledLeases(yield func(borrower *Lease) bool) {
	for e := ls.recalled.Front(); e != nil; {
		borrower := e.Value.(*Lease)
		e = e.Next()
		if !yield(borrower) {
			return
		}
	}
}

// endRecall lets a borrower's lender go on, if it was waiting. borrower may be nil.
func (ls *loans) endRecall(borrower *Lease) {
	if borrower == nil || borrower.nesting.recalled == nil {
		return
	}
	ls.recalled.Remove(borrower.nesting.recalled.element)
	close(borrower.nesting.recalled.returned)
	borrower.nesting.recalled = nil
}
