package ration

import (
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
)

// PanicError is a task's panic, carried out of the goroutine where it happened.
type PanicError struct {
	Value any    // what was passed to panic
	Stack []byte // the stack of the goroutine that panicked
}

// Error includes the stack, so that a crash names the task and not only the call that waited for it.
func (e *PanicError) Error() string {
	return fmt.Sprintf("ration: task panicked: %v\n\n%s", e.Value, e.Stack)
}

// Unwrap returns Value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// Recover returns fn with its panics turned into a [*PanicError] result. It panics if fn is nil.
func Recover[T any](fn Func[T]) Func[T] {
	must(checkNotNil("fn", fn == nil))
	return func(ctx context.Context) (value T, err error) {
		defer func() {
			if recovered := recover(); recovered != nil {
				err = capturePanic(recovered)
			}
		}()
		return fn(ctx)
	}
}

// capturePanic must run in the deferred call that recovered, while the task's frames are still on the stack.
func capturePanic(recovered any) *PanicError {
	if nested, ok := recovered.(*PanicError); ok {
		return nested
	}
	return &PanicError{Value: recovered, Stack: debug.Stack()}
}

func (e *PanicError) raise() {
	if e.Value == http.ErrAbortHandler {
		panic(http.ErrAbortHandler) // net/http recognises it by identity
	}
	panic(e)
}
