package files

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/safetensors"
)

var errBroken = errors.New("broken")

// hold keeps later ops on x waiting until the result is given the outcome.
func hold(t *testing.T, s *actors.Scheduler, x tensor.Tensor) chan<- error {
	outcome := make(chan error, 1)
	s.Do(t.Context(), ops.Func{Writes: []tensor.Tensor{x}, Run: func(context.Context, []ops.Arg, []ops.Arg) error { return <-outcome }})
	return outcome
}

func only(name string, x tensor.Tensor) *tensor.Container {
	var c tensor.Container
	c.Set(name, x)
	return &c
}

func wantOnlyEarlier(t *testing.T) {
	t.Helper()
	list, _ := os.ReadDir(".")
	if text, _ := os.ReadFile("out"); len(list) != 1 || string(text) != "earlier" {
		t.Errorf("the folder has %v, and the output %q", list, text)
	}
}

func TestSaveIsOrderedLikeAnOp(t *testing.T) {
	ctx, s := t.Context(), start(t, map[string]string{"out": "earlier"})
	x := actors.Wrap(s, []int16{1, 2, 3, 4}, 2, 2)
	c := only("odd\n", actors.Wrap(s, []bool{true}))
	c.Set("turned", x.Permute(1, 0))
	c.Set("spread", x.Index(1, 1).Broadcast(3))
	c.Set("empty", x.Slice(0, 0, 0))
	release := hold(t, s, x)
	s.Fill(ctx, x.Index(0), tensor.Int(9))
	saved := Save(ctx, s, "out", c, nil)
	s.FillZero(ctx, x)
	must(t, c.Free())
	if text, _ := os.ReadFile("out"); string(text) != "earlier" {
		t.Errorf("during the save the output is %q", text)
	}
	release <- nil
	must(t, saved.Wait(ctx))
	if got, want := values(t, s, "out"), "odd\n[1] 1; turned[2 2] 9 3 9 4; spread[3] 4 4 4; empty[0 2] "; got != want {
		t.Errorf("saved %q, want %q", got, want)
	}
}

func TestCloseLetsASaveFinish(t *testing.T) {
	ctx, s := t.Context(), start(t, nil)
	x := s.Alloc(tensor.U8, 2)
	release := hold(t, s, x)
	saved := Save(ctx, s, "out", only("x", x), nil)
	release <- nil
	must(t, errors.Join(s.Close(ctx), saved.Wait(ctx)))
	in, err := Open("out")
	must(t, err)
	in.Close()
}

func TestFailedSaveLeavesTheEarlierFile(t *testing.T) {
	ctx, s := t.Context(), start(t, map[string]string{"out": "earlier"})
	marked, freed := s.Alloc(tensor.F32, 4), s.Alloc(tensor.F32, 4)
	hold(t, s, marked.Slice(0, 3, 4)) <- errBroken
	must(t, freed.Free())
	for want, c := range map[error]*tensor.Container{
		errBroken:             only("x", marked),
		tensor.ErrFreed:       only("x", freed),
		tensor.ErrView:        only("x", marked.Flip(1)),
		tensor.ErrNoStorage:   only("x", marked.Dense()),
		safetensors.ErrHeader: only("__metadata__", marked),
	} {
		c.Set("good", s.Alloc(tensor.U8, 9))
		if err := Save(ctx, s, "out", c, nil).Wait(ctx); !errors.Is(err, want) {
			t.Errorf("%v; want %v", err, want)
		}
		wantOnlyEarlier(t)
	}
}

func TestCancelledSaveLeavesTheEarlierFile(t *testing.T) {
	s := start(t, map[string]string{"out": "earlier"})
	x := s.Alloc(tensor.F32, 4)
	defer close(hold(t, s, x))
	for round := range 50 {
		ctx, cancel := context.WithCancel(t.Context())
		if round%2 == 0 {
			go cancel()
		}
		saved := Save(ctx, s, "out", only("x", x), nil)
		cancel()
		if err := saved.Wait(t.Context()); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		wantOnlyEarlier(t)
	}
}

func TestCommitWaitsForWritesAndRefusesFailedOnes(t *testing.T) {
	ctx, s := t.Context(), start(t, map[string]string{"out": "earlier"})
	x := actors.Wrap(s, []int32{5, 6})
	for _, outcome := range []error{errBroken, nil} {
		var outputs []*Output
		release := hold(t, s, x)
		for i, path := range []string{"other", "out"} {
			out, err := Create(s, path, safetensors.Header{Entries: []safetensors.Entry{safetensors.EntryOf("x", x.Broadcast(2, 2))}})
			must(t, err)
			if outputs = append(outputs, out); i == 1 {
				s.Copy(ctx, out.Tensor(0).Select(1, 1), x) // nobody looks at this future
			}
		}
		go func() { release <- outcome }()
		if err := Commit(ctx, outputs...); !errors.Is(err, outcome) {
			t.Fatalf("%v; want %v", err, outcome)
		}
		for _, out := range outputs {
			out.Discard()
		}
		if outcome != nil {
			wantOnlyEarlier(t)
		}
	}
	if got := values(t, s, "out") + ", " + values(t, s, "other"); got != "x[2 2] 0 5 0 6, x[2 2] 0 0 0 0" {
		t.Errorf("wrote %s", got)
	}
}

func BenchmarkSaveAndLoad(b *testing.B) {
	ctx, s := b.Context(), start(b, nil)
	x := s.Alloc(tensor.BF16, 4096, 4096)
	b.SetBytes(2 * int64(x.Bytes()))
	for b.Loop() {
		must(b, Save(ctx, s, "out", only("x", x), nil).Wait(ctx))
		in, err := Open("out")
		must(b, err)
		c, loaded := in.Load(ctx, s, tensor.Place{})
		in.Close()
		must(b, errors.Join(loaded.Wait(ctx), c.Free()))
	}
}
