// Package ration limits concurrency inside one process.
//
// [All], [AllSettled], [Map], [Run], [Each], [Consume], [Stream] and [Walk] run one call's tasks under that
// call's limit.
//
// # Shared behaviour
//
// A limit is at least 1, or [Unlimited]. Empty input succeeds whatever the limit, so len(in) is a safe one. A
// bad argument gives an error that matches [ErrInvalid], before any work starts; functions that return no error
// panic with it.
//
// A nil error means that all of the work ran. When a call returns, none of its tasks is running and their
// context is cancelled. The error for an ended context is ctx.Err() itself or, where a cause was given, matches
// both.
//
// A task's panic cancels the other tasks and is raised again in the caller as a [*PanicError]. A task that calls
// [runtime.Goexit] fails with [ErrGoexit].
package ration
