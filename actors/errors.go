package actors

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"runtime/debug"
)

var (
	// ErrClosed reports a submission after Close, or an op that Close dropped.
	ErrClosed error = &sentinel{"closed", "scheduler is closed"}
	// ErrQueueFull reports an op that a full stream refused. See [FailFast].
	ErrQueueFull error = &sentinel{"queue_full", "stream's queue is full"}
	// ErrBadData reports a read of bytes that a failed op was to write. The error also wraps the first cause.
	ErrBadData error = &sentinel{"bad_data", "reads what a failed op was to write"}
	// ErrForeign reports a tensor or a stream of another scheduler.
	ErrForeign error = &sentinel{"invalid", "belongs to another scheduler"}
	// ErrNoStream reports a stream or device that the scheduler does not have.
	ErrNoStream error = &sentinel{"invalid", "no such stream or device"}
	// ErrReadOnly reports a write to memory that was wrapped as read-only.
	ErrReadOnly error = &sentinel{"invalid", "memory is read-only"}
	// ErrDeadlock reports a wait that could never end, by a custom op or by a step of a run.
	ErrDeadlock error = &sentinel{"deadlock", "waiting here would deadlock"}

	errGoexit = errors.New("its goroutine exited")
)

// sentinel is an error that tells spans and metrics its kind.
type sentinel struct{ kind, text string }

func (e *sentinel) Error() string     { return e.text }
func (e *sentinel) ErrorType() string { return e.kind }

// PanicError is the outcome of an op or a step that panicked.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// ErrorType returns "panic", the error's kind in spans and metrics.
func (*PanicError) ErrorType() string { return "panic" }

// LogValue gives the value's type and the stack without its arguments, since either may hold a tensor's elements.
func (e *PanicError) LogValue() slog.Value {
	stack := regexp.MustCompile(`(?m)\([^()]*\)$`).ReplaceAllString(string(e.Stack), "")
	return slog.GroupValue(slog.String("type", fmt.Sprintf("%T", e.Value)), slog.String("stack", stack))
}

// Unwrap returns the panic's value if it is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// catch, when deferred, turns a panic into an error.
func catch(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{value, debug.Stack()}
	}
}

// guard calls a user's function and gives its outcome to done, even if it panics or exits the goroutine.
func guard(f func() error, done func(error)) {
	err := errGoexit
	defer func() { done(err) }()
	defer catch(&err)
	err = f()
}

// opError names the op that an error came from.
func opError(name string, err error) error { return fmt.Errorf("%s: %w", name, err) }
