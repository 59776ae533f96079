package actors

import (
	"context"
	"reflect"
	"runtime"
	"sync/atomic"
)

// scope is what a context says about the ops submitted with it.
type scope struct {
	run      *run
	failFast bool
	inOp     bool // the context was given to a custom op
}

type scopeKey struct{}

func scopeOf(ctx context.Context) scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return *s
	}
	return scope{}
}

func (s scope) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, scopeKey{}, &s)
}

// FailFast returns a context under which a full stream refuses an op with
// [ErrQueueFull], instead of blocking the submitter.
func FailFast(ctx context.Context) context.Context {
	s := scopeOf(ctx)
	s.failFast = true
	return s.attach(ctx)
}

// customOpsRunning counts the calls of callCustom in progress, in all schedulers.
var customOpsRunning atomic.Int64

// callCustom leaves a frame on the stack by which insideOp knows a custom op.
//
//go:noinline
func callCustom(f func() error) error {
	customOpsRunning.Add(1)
	defer customOpsRunning.Add(-1)
	return f()
}

// insideOp reports whether the caller is a custom op, which must not wait for a
// scheduler. The stack gives away one that does not pass its context on.
func insideOp(ctx context.Context) bool {
	if customOpsRunning.Load() == 0 {
		return false
	}
	if scopeOf(ctx).inOp {
		return true
	}
	marker := reflect.ValueOf(callCustom).Pointer()
	var frames [64]uintptr
	for skip := 0; ; skip += len(frames) {
		n := runtime.Callers(skip, frames[:])
		for _, pc := range frames[:n] {
			if f := runtime.FuncForPC(pc - 1); f != nil && f.Entry() == marker {
				return true
			}
		}
		if n < len(frames) {
			return false
		}
	}
}
