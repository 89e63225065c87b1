package sched

import (
	"context"
	"fmt"
)

// An adoptedContext ends with one context, and has the values of another as well.
type adoptedContext struct {
	context.Context
	source context.Context // without its cancellation, which the context package also finds through Value
	values values
}

// WithValuesOf returns a context that ends with ctx, and looks for values in source first. If mayBorrow is set and source
// is that of some other running call, its nested calls are that call's, as they would be after a go statement.
func WithValuesOf(ctx, source context.Context, mayBorrow bool) context.Context {
	if adopted, ok := source.(*adoptedContext); ok && adopted.Context == ctx {
		return source // or tasks that add tasks would pile up layers
	}
	c := &adoptedContext{Context: ctx, source: context.WithoutCancel(source), values: *valuesOf(source)}
	own, theirs := valuesOf(ctx).frame, c.values.frame
	if lease := theirs.nearestLease(); !mayBorrow || lease == nil || theirs.hasEnded() || lease == own.nearestLease() {
		c.values.frame = own
	}
	return c
}

func (c *adoptedContext) Value(key any) any {
	if key == (valuesKey{}) {
		return &c.values
	}
	if value := c.source.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

func (c *adoptedContext) String() string { return fmt.Sprintf("%v.WithValuesOf", c.Context) }
