package sched

import (
	"context"

	"github.com/ration/ration/internal/container"
)

// A Gate is for a fan-out whose caller has work of its own to do, such as a loop body. The fan-out's tasks may
// borrow the caller's slots only while it is blocked. A nil Gate does nothing.
type Gate struct {
	ctx    valuesContext
	frame  frame
	caller *frame
	before *frame // the caller's inner frame before this one
	links  []link // those of the frame's that it opens and shuts
}

// A gate is a Gate's state on one scheduler, whose lock guards it.
type gate struct {
	blocked   int                   // goroutines that are inside Block
	unoffered container.Heap[entry] // claim groups that may borrow while there are any
}

func (g *gate) addBlocked(change int) { g.blocked += change }

// NewGate returns the context for the tasks. The Gate is nil if the calling goroutine has nothing to lend.
func NewGate(ctx context.Context) (context.Context, *Gate) {
	v := valuesOf(ctx)
	caller := v.frame.lenderHere()
	if caller == nil {
		return ctx, nil
	}
	g := &Gate{caller: caller}
	g.frame.marker = NewMarker()
	for l := range caller.links {
		if l.gate == nil && !l.background {
			l.gate = new(gate)
			g.links = append(g.links, l)
		}
		g.frame.outer = append(g.frame.outer, l)
	}
	g.ctx.init(ctx, v)
	g.ctx.setFrame(&g.frame)
	if before := caller.inner.Swap(&g.frame); before != nil && !before.hasEnded() {
		g.before = before
	}
	return &g.ctx, g
}

// Outside is for a context that is made from the tasks', but is for the caller's own use.
func (g *Gate) Outside(ctx context.Context) context.Context {
	if g == nil {
		return ctx
	}
	c := new(valuesContext)
	c.init(ctx, valuesOf(ctx))
	c.setFrame(g.caller)
	return c
}

// Marker is the one to run the fan-out's tasks under.
func (g *Gate) Marker() Marker {
	if g == nil {
		return 0
	}
	return g.frame.marker
}

// Block calls wait, and lends the caller's slots meanwhile. It returns once the caller has them back, or others in
// their place.
func (g *Gate) Block(wait func()) {
	if g == nil || g.caller.lenderHere() != g.caller {
		wait()
		return
	}
	g.move(+1)
	defer g.move(-1)
	wait()
}

func (g *Gate) move(change int) {
	for _, l := range g.links {
		l.lease.key.s.loans.moveGate(l, change)
	}
}

// End says that the fan-out is over.
func (g *Gate) End() {
	if g != nil {
		g.frame.state.Store(ended)
		g.caller.inner.CompareAndSwap(&g.frame, g.before)
	}
}
