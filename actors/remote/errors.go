package remote

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

var (
	// ErrVersion reports a peer that speaks another version of the protocol.
	ErrVersion = errors.New("protocol versions differ")
	// ErrLink reports a connection for bulk data that could not be made, or that
	// broke, while its two ends are not known to be lost.
	ErrLink = errors.New("data link failed")

	errSilent = errors.New("the other end is silent")
)

// maxText bounds the text of an error from a node.
const maxText = 512

// sentinels keep their identity from a node to its client, by these names.
var sentinels = map[string]error{
	"version": ErrVersion, "link": ErrLink, "silent": errSilent, "canceled": context.Canceled, "unsupported": errors.ErrUnsupported,
	"out_of_memory": streams.ErrOutOfMemory, "device_lost": streams.ErrDeviceLost,
	"closed": actors.ErrClosed, "queue_full": actors.ErrQueueFull, "bad_data": actors.ErrBadData,
	"invalid": ops.ErrInvalid, "self_overlap": ops.ErrSelfOverlap,
	"view": tensor.ErrView, "shape": tensor.ErrShape, "dtype": tensor.ErrDType, "overflow": tensor.ErrOverflow,
	"range": tensor.ErrRange, "no_storage": tensor.ErrNoStorage, "freed": tensor.ErrFreed,
}

func versionError(client, node uint32) error {
	return fmt.Errorf("%w: the client has version %d and the node has %d", ErrVersion, client, node)
}

func encodeError(err error) *wire.Failure {
	if err == nil {
		return nil
	}
	f := &wire.Failure{Text: printable(err.Error(), maxText)}
	for name, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			f.Kinds = append(f.Kinds, name)
		}
	}
	return f
}

// reportedError is an error that a node sent.
type reportedError struct{ *wire.Failure }

func (e reportedError) Error() string { return printable(e.GetText(), maxText) }

func (e reportedError) Is(target error) bool {
	return slices.ContainsFunc(e.GetKinds(), func(name string) bool {
		return sentinels[name] == target
	})
}

// catch, when deferred, confines a panic to the session or the transfer that met it.
func catch(report func(error)) {
	if cause := recover(); cause != nil {
		report(&actors.PanicError{Value: cause, Stack: debug.Stack()})
	}
}

// printable makes a peer's text short, and safe for a terminal or a log.
func printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), limit)])
}
