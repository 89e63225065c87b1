// Package adapter gives the modules in contrib the little that Transport has and the public API does not.
package adapter

import (
	"context"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/sched"
)

// Hooks are functions of package ration. Its types are parameters, because it imports this package.
type Hooks[Limiter, Policy any] struct {
	IsKeyView func(*Limiter) bool

	// RunStream makes a stream's attempts as Wrap would. Inside a task, each is treated as an open HTTP response is, and
	// must call [ToggleIdle].
	RunStream func(ctx context.Context, l *Limiter, p *Policy, attempt func(context.Context) error) error
}

var registered any

// Register is for package ration's init.
func Register[Limiter, Policy any](hooks Hooks[Limiter, Policy]) { registered = hooks }

// Registered must be given ration's Limiter and RetryPolicy.
func Registered[Limiter, Policy any]() Hooks[Limiter, Policy] {
	return registered.(Hooks[Limiter, Policy])
}

// Go calls fn on a new goroutine that may borrow the slots that the calling one could.
func Go(ctx context.Context, fn func()) { go sched.Inherit(ctx).Run(fn) }

// ToggleIdle is given an attempt's context each time its stream's caller stops or starts using it. It begins in use.
func ToggleIdle(ctx context.Context) { sched.LeaseOf(ctx).ToggleIdle() }

// A FinalError, returned as it is by an attempt, rules out a retry. Unlike Permanent, it need not mean that the service
// answered.
type FinalError struct {
	Err     error
	Outcome control.Outcome
}

func (e *FinalError) Error() string { return e.Err.Error() }
func (e *FinalError) Unwrap() error { return e.Err }

// Failed marks err as the service's failure, which is not to be retried.
func Failed(err error) error { return &FinalError{err, control.Failed} }

// Ignored marks err as saying nothing of the service, and as not to be retried.
func Ignored(err error) error { return &FinalError{err, control.Ignored} }
