// Package ration limits concurrency inside one process.
//
// [All], [AllSettled], [Map], [Run], [Each], [Consume], [Stream] and [Walk] run one call's tasks under that
// call's limit. A [Group] does so for tasks that are added as it goes.
//
// A [Limiter] is a budget that many places share: slots and rates, in total and for each key, handed out by
// priority. [Do], [Wrap], [PriorityQueue], [Sequence], [Batch] and [Transport] all draw on it. It also learns a
// service's own limit, from [Throttled] errors or, if it is [Adaptive], from latency.
//
// A [RetryPolicy] adds retries to any of those, or is used alone by [Retry].
//
// A call's limit bounds its tasks in progress, back-off included, while a Limiter's slot is held only during an
// attempt. They compose:
//
//	results, err := ration.Map(ctx, ids, 64, ration.Wrap(api.Get, limiter, &policy))
//
// # Shared behaviour
//
// A limit is at least 1, or [Unlimited]. Empty input succeeds whatever the limit, so len(in) is a safe one. A
// bad argument gives an error that matches [ErrInvalid], before any work starts; functions that return no error
// panic with it.
//
// A nil error means that all of the work ran. When a fan-out or a Sequence returns, none of its tasks is running
// and their context is cancelled. The error for an ended context is ctx.Err() itself or, where a cause was given,
// matches both.
//
// A task's panic cancels the other tasks and is raised again in the caller as a [*PanicError]. Do, Retry and Wrap
// run on the caller's goroutine and let it pass, and a queued task's panic ends the process. A task that calls
// [runtime.Goexit] fails with [ErrGoexit].
//
// Inside a task, pass on the context that the task was given. It lets a nested call on the same Limiter run in the
// task's slot while the task waits for it.
package ration
