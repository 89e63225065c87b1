package sched

import (
	"context"
	"fmt"
)

// values is all that ration reads from a context. One lookup finds it, and stops at the nearest call.
type values struct {
	priority int
	cost     *cost  // or nil
	frame    *frame // the innermost function that ration is running, or nil
}

type valuesKey struct{}

var noValues values

func valuesOf(ctx context.Context) *values {
	if v, ok := ctx.Value(valuesKey{}).(*values); ok {
		return v
	}
	return &noValues
}

// A valuesContext is a context with new values.
type valuesContext struct {
	context.Context
	values values
}

// init starts c with a copy of ctx's values. It replaces ctx's outermost layer if that has nothing else: a chain of
// nested calls would otherwise pile up layers, and each call would be slower than the last.
func (c *valuesContext) init(ctx context.Context, v *values) {
	if older, ok := ctx.(*valuesContext); ok {
		ctx = older.Context
	}
	c.Context, c.values = ctx, *v
}

func (c *valuesContext) setPriority(priority int) { c.values.priority = priority }
func (c *valuesContext) setFrame(f *frame)        { c.values.frame = f }

func (c *valuesContext) Value(key any) any {
	if key == (valuesKey{}) {
		return &c.values
	}
	return c.Context.Value(key)
}

// String keeps fmt from reading fields that the scheduler's lock guards.
func (c *valuesContext) String() string { return fmt.Sprintf("%v.WithRation", c.Context) }

// WithPriority returns a context whose calls wait at the given priority.
func WithPriority(ctx context.Context, priority int) context.Context {
	c := new(valuesContext)
	c.init(ctx, valuesOf(ctx))
	c.setPriority(priority)
	return c
}

// Priority is that of ctx's calls.
func Priority(ctx context.Context) int { return valuesOf(ctx).priority }
