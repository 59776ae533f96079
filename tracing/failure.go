package tracing

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// The most bytes of a name, and of an error's text.
const (
	maxName    = 128
	maxMessage = 1024
)

func setOutcome(span trace.Span, err error) {
	if err != nil {
		span.SetAttributes(KeyErrorType.String(errorType(err)))
		span.SetStatus(codes.Error, message(err))
	}
}

// typed is how the scheduler's errors, which this package cannot import, tell their kind.
type typed interface {
	error
	ErrorType() string
}

// schedulerTypes keeps a user's error that has the same method from adding series to a metric.
var schedulerTypes = []string{"bad_data", "closed", "deadlock", "invalid", "panic", "queue_full"}

var errorTypes = []struct {
	name   string
	causes []error
}{
	{"device_lost", []error{streams.ErrDeviceLost}},
	{"out_of_memory", []error{streams.ErrOutOfMemory}},
	{"deadline_exceeded", []error{context.DeadlineExceeded}},
	{"canceled", []error{context.Canceled}},
	{"freed", []error{tensor.ErrFreed}},
	{"unsupported", []error{errors.ErrUnsupported}},
	{"invalid", []error{
		ops.ErrInvalid, ops.ErrSelfOverlap, tensor.ErrView, tensor.ErrShape, tensor.ErrDType,
		tensor.ErrOverflow, tensor.ErrRange, tensor.ErrNoStorage, tensor.ErrStructure,
	}},
}

func errorType(err error) string {
	if t, ok := errors.AsType[typed](err); ok && slices.Contains(schedulerTypes, t.ErrorType()) {
		return t.ErrorType()
	}
	for _, kind := range errorTypes {
		if slices.ContainsFunc(kind.causes, func(cause error) bool { return errors.Is(err, cause) }) {
			return kind.name
		}
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return "io"
	}
	return "_OTHER"
}

// quoting lists the phrases after which sluice's errors quote a value. They are
// found in the text, because a caller may have flattened the chain of errors.
var quoting = []string{"panic: ", tensor.ErrRange.Error() + ": "}

func message(err error) (text string) {
	text = "its Error method panicked"
	defer contain()
	text = err.Error()
	for _, phrase := range quoting {
		if before, _, found := strings.Cut(text, phrase); found {
			text = before + phrase + "(value withheld)"
		}
	}
	return clip(text, maxMessage)
}

// clip bounds a user's text and makes it valid UTF-8, without which OTLP refuses the whole batch of spans.
func clip(text string, limit int) string {
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
