package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/files"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/safetensors"
)

// rig is a scheduler in a folder of its own, with slabs so small that every tensor takes many.
type rig struct {
	*testing.T
	ctx     context.Context
	sched   *actors.Scheduler
	options Options
}

func newRig(t *testing.T) *rig {
	t.Chdir(t.TempDir())
	s, err := actors.Start(actors.Config{})
	r := &rig{t, t.Context(), s, Options{slab: 64}}
	r.must(err)
	t.Cleanup(func() { r.must(s.Close(context.WithoutCancel(t.Context()))) })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func entry(name string, dtype tensor.DType, shape ...int) safetensors.Entry {
	return safetensors.EntryOf(name, tensor.Describe(dtype, shape...))
}

// write makes a model of random bits.
func (r *rig) write(path string, entries ...safetensors.Entry) {
	h := safetensors.Header{Entries: entries, Metadata: map[string]string{"format": "pt"}}
	file, err := h.Encode()
	r.must(err)
	random := rand.NewChaCha8([32]byte{})
	for _, e := range entries {
		data := make([]byte, e.Size)
		_, _ = random.Read(data)
		file = append(file, data...)
	}
	r.must(os.WriteFile(path, file, 0o666))
}

func (r *rig) read(path string) (*safetensors.Header, []byte) {
	data, err := os.ReadFile(path)
	r.must(err)
	h, err := safetensors.Read(bytes.NewReader(data), int64(len(data)))
	r.must(err)
	return h, data
}

func (r *rig) reshard(path, dir string, split Split, rules ...string) error {
	for _, text := range rules {
		rule, err := ParseRule(text)
		if err != nil {
			return err
		}
		split.Rules = append(split.Rules, rule)
	}
	in, err := files.Open(path)
	r.must(err)
	defer in.Close()
	_, err = Reshard(r.ctx, r.sched, in, dir, split, r.options)
	return err
}

func (r *rig) merge(dir, path string) error {
	ranks, err := OpenRanks(dir)
	if err == nil {
		defer ranks.Close()
		_, err = Merge(r.ctx, r.sched, ranks, path, r.options)
	}
	return err
}

// tree returns every file and folder.
func (r *rig) tree() map[string]string {
	all := map[string]string{}
	r.must(filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		all[filepath.ToSlash(path)] = string(data)
		return err
	}))
	return all
}

// refuses checks that a job fails for the given cause, and changes no file.
func (r *rig) refuses(want string, job func() error) {
	r.Helper()
	before := r.tree()
	if err := job(); err == nil || !strings.Contains(err.Error(), want) {
		r.Errorf("%v; want %s", err, want)
	}
	if !maps.Equal(before, r.tree()) {
		r.Fatalf("files changed on the way to %s", want)
	}
}

// chunk is torch.chunk on row-major bytes.
func chunk(data []byte, shape []int, axis, rank, ways int) (part []byte) {
	rows := 1
	for _, n := range shape[:axis] {
		rows *= n
	}
	for row := range rows {
		size := len(data) / rows / ways
		part = append(part, data[(row*ways+rank)*size:][:size]...)
	}
	return part
}

func TestRandomModelsSplitAndMergeBack(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	for range 12 {
		ways, axes := 1+random.IntN(5), map[string]int{}
		entries := []safetensors.Entry{
			{Name: "packed", DType: "F4", Shape: []int{3, 2 * ways}, Size: 3 * ways},
			{Name: "deep", DType: "U16", Shape: []int{2, 1, 1, 1, 1, 1, 1, ways, 3}, Size: 12 * ways},
			{Name: "novel", DType: "Q9", Shape: []int{7}, Size: 99},
		}
		axes["packed"], axes["deep"] = 1, 7
		rules := []string{"packed=1", "de?p=-2"}
		for i := range 12 {
			name, shape := fmt.Sprint("t/", i), make([]int, random.IntN(4))
			for axis := range shape {
				shape[axis] = random.IntN(9)
			}
			if axis := random.IntN(len(shape) + 1); axis < len(shape) {
				shape[axis] *= ways
				axes[name], rules = axis, append(rules, fmt.Sprintf("*/%d=%d", i, axis))
			}
			entries = append(entries, entry(name, tensor.DTypes()[random.IntN(15)], shape...))
		}
		r.options.slab = 8 << random.IntN(8)
		r.write("model", entries...)
		r.must(r.reshard("model", "ranks", Split{Ways: ways}, rules...))
		model, data := r.read("model")
		for rank := range ways {
			h, got := r.read(RankPath("ranks", rank))
			for i, e := range model.Entries {
				want, shape := data[e.Offset:][:e.Size], slices.Clone(e.Shape)
				if axis, ok := axes[e.Name]; ok {
					want, shape[axis] = chunk(want, e.Shape, axis, rank, ways), shape[axis]/ways
				}
				if part := h.Entries[i]; !slices.Equal(part.Shape, shape) || !bytes.Equal(got[part.Offset:][:part.Size], want) {
					t.Fatalf("rank %d of %d of %+v is wrong, with slabs of %d", rank, ways, e, r.options.slab)
				}
			}
		}
		r.must(r.merge("ranks", "merged"))
		if _, merged := r.read("merged"); !bytes.Equal(merged, data) {
			t.Fatalf("%d ways do not merge back to the same file", ways)
		}
	}
}

func TestARankCanBeSplitAgain(t *testing.T) {
	r := newRig(t)
	r.write("model", entry("w", tensor.F32, 4, 6))
	r.must(r.reshard("model", "rows", Split{Ways: 2}, "w=0"))
	before := r.tree()
	r.must(r.reshard(RankPath("rows", 1), "columns", Split{Ways: 3}, "w=1"))
	r.must(r.merge("columns", "again"))
	if r.tree()["again"] != before["rows/rank-1.safetensors"] {
		t.Error("the rank did not come back")
	}
}

func TestRulesAndConversion(t *testing.T) {
	r := newRig(t)
	var entries []safetensors.Entry
	for _, name := range strings.Fields("a.q_proj.weight a.k_proj.weight a.o_proj.weight a.qkv_proj.weight a.gate_up_proj.weight lm_head.weight h[0]") {
		entries = append(entries, entry(name, tensor.F32, 4, 6))
	}
	r.write("model", append(entries, entry("a.o_proj.bias", tensor.F64, 4), entry("a.up_proj.bias", tensor.I64, 4))...)
	var rules []Rule
	for _, text := range []string{"*k_proj* = none", "[!a]m_*=-1", "h[0]=0"} {
		rule, err := ParseRule(text)
		r.must(err)
		rules = append(rules, rule)
	}
	r.must(r.reshard("model", "ranks", Split{Ways: 2, Rules: append(rules, Llama), DType: tensor.BF16}))
	h, data := r.read(RankPath("ranks", 1))
	var got []string
	for _, e := range h.Entries {
		got = append(got, e.Layout().String())
	}
	if want := "BF16[2 6] BF16[4 6] BF16[4 3] BF16[4 6] BF16[4 6] BF16[4 3] BF16[2 6] BF16[4] I64[2]"; strings.Join(got, " ") != want {
		t.Errorf("the rank has %v, want %s", got, want)
	}
	model, source := r.read("model")
	for i := range 12 {
		want := tensor.FromBytes(tensor.F32, source[model.Entries[0].Offset+4*(12+i):]).Convert(tensor.BF16)
		if got := tensor.FromBytes(tensor.BF16, data[h.Entries[0].Offset+2*i:]); got.String() != want.String() {
			t.Errorf("element %d is %v, want %v", i, got, want)
		}
	}
}

func TestReshardRefusesBeforeWriting(t *testing.T) {
	r := newRig(t)
	r.write("model", entry("w", tensor.F32, 4, 6), safetensors.Entry{Name: "packed", DType: "F4", Shape: []int{2}, Size: 1})
	for want, rules := range map[string][]string{
		`rule "x*=0" matches no tensor`: {"w=0", "x*=0"},
		"has no axis 2":                 {"w=2"},
		"whole bytes":                   {"packed=0"},
		"GLOB=AXIS":                     {"w"},
		"whole number":                  {"w=rows"},
	} {
		r.refuses(want, func() error { return r.reshard("model", "new/ranks", Split{Ways: 2}, rules...) })
	}
	for want, split := range map[string]Split{
		"1 to 1024": {Ways: MaxWays + 1}, "0 ways": {}, "I8 is not one": {Ways: 1, DType: tensor.I8},
		"llama preset matches no tensor": {Ways: 1, Rules: []Rule{Llama}},
	} {
		r.refuses(want, func() error { return r.reshard("model", "new/ranks", split) })
	}
	r.refuses(`tensor "w", by rule "w=1": bad view: axis 1 of shape [4 6] does not divide into 4`,
		func() error { return r.reshard("model", "ranks", Split{Ways: 4}, "w=1") })
	r.must(r.reshard("model", "ranks", Split{Ways: 2}))
	r.refuses("is an input", func() error { return r.reshard(RankPath("ranks", 1), "ranks", Split{Ways: 1}) })
	r.write(RankPath("ranks", 7))
	r.refuses("in the way", func() error { return r.reshard("model", "ranks", Split{Ways: 2}) })
	r.options.Memory = 1 << 20
	r.refuses("at least 51 MiB", func() error { return r.reshard("model", "new", Split{Ways: 2}) })
}

func TestMergeRefusesWhatIsNotOneRun(t *testing.T) {
	r := newRig(t)
	r.write("model", entry("w", tensor.F32, 6, 2))
	r.must(r.reshard("model", "other", Split{Ways: 3}, "w=0"))
	edit := func(from, to string, ranks ...int) {
		for _, rank := range ranks {
			_, data := r.read(RankPath("ranks", rank))
			r.must(os.WriteFile(RankPath("ranks", rank), bytes.Replace(data, []byte(from), []byte(to), 1), 0o666))
		}
	}
	for want, damage := range map[string]func(){
		"rank-0.safetensors is missing": func() { r.must(os.Remove(RankPath("ranks", 0))) },
		"rank-2.safetensors is missing": func() { r.must(os.Remove(RankPath("ranks", 2))) },
		"different runs":                func() { r.must(os.Rename(RankPath("other", 1), RankPath("ranks", 1))) },
		"renamed":                       func() { r.must(os.Rename(RankPath("ranks", 1), RankPath("ranks", 2))) },
		"truncated":                     func() { r.must(os.Truncate(RankPath("ranks", 1), 50)) },
		"not written by reshard":        func() { r.write(RankPath("ranks", 1)) },
		"has version 2":                 func() { edit(`version\":1`, `version\":2`, 0) },
		"damaged":                       func() { edit(`ways\":3`, `ways\":0`, 0) },
		"disagree":                      func() { edit(`w\":0`, `w\":1`, 2) },
		"is I32[2 2], but F32[2 2]":     func() { edit(`"F32"`, `"I32"`, 1) },
		`lacks tensor "w"`:              func() { edit(`"w":{`, `"x":{`, 1) },
		"along axis 5":                  func() { edit(`w\":0`, `w\":5`, 0, 1, 2) },
		"does not hold":                 func() { edit(`w\":0`, `x\":0`, 0, 1, 2) },
	} {
		r.must(os.RemoveAll("ranks"))
		r.must(r.reshard("model", "ranks", Split{Ways: 3}, "w=0"))
		damage()
		r.refuses(want, func() error { return r.merge("ranks", "model") })
	}
	r.refuses("no rank-0.safetensors", func() error { return r.merge(".", "out") })
	r.must(r.reshard("model", "other", Split{Ways: 1}))
	r.refuses("is an input", func() error { return r.merge("other", RankPath("other", 0)) })
}

func TestFailureMidwayKeepsEarlierOutputs(t *testing.T) {
	r := newRig(t)
	r.write("model", entry("w", tensor.F32, 64, 64))
	r.must(errors.Join(r.reshard("model", "ranks", Split{Ways: 4}, "w=1"), r.merge("ranks", "merged")))
	for _, job := range []func() error{
		func() error { return r.reshard("model", "ranks", Split{Ways: 2}, "w=0") },
		func() error { return r.reshard("model", "new/ranks", Split{Ways: 2}, "w=0") },
		func() error { return r.merge("ranks", "merged") },
	} {
		for _, at := range []int{64, 64 * 64 * 4} {
			ctx, cancel := context.WithCancel(t.Context())
			r.ctx, r.options.Progress = ctx, func(done, total int) {
				if done == at && total == 64*64*4 {
					cancel()
				}
			}
			r.refuses("canceled", job)
		}
	}
	before := r.tree()
	r.ctx, r.options.Progress = t.Context(), func(int, int) { _ = os.Truncate("model", 200) }
	if err := r.reshard("model", "ranks", Split{Ways: 2}); !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), `tensor "w"`) {
		t.Errorf("with an input that shrinks: %v", err)
	}
	if before["model"] = before["model"][:200]; !maps.Equal(before, r.tree()) {
		t.Error("an input that shrinks changed the output")
	}
}

func TestBuffersFollowTheLimitAndNotTheModel(t *testing.T) {
	r := newRig(t)
	r.write("model", entry("one long row", tensor.U8, 1, 12*minSlab))
	for memory, buffers := range map[int]int{0: 8, 53 << 20: 2} {
		peak := 0
		r.options = Options{Memory: memory, Progress: func(int, int) {
			used := 0
			for _, pool := range r.sched.Stats().Pools {
				used += pool.InUse
			}
			peak = max(peak, used)
		}}
		r.must(r.reshard("model", "ranks", Split{Ways: 2}, "*=1"))
		if peak != buffers*minSlab {
			t.Errorf("a limit of %d took %d bytes", memory, peak)
		}
		r.sched, _ = actors.Start(actors.Config{}) // the last buffers may still be on their way back
		defer r.sched.Close(t.Context())
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(`{"version":1,"run":"r","rank":1,"ways":2,"axes":{"w":0},"source":"x"}`)
	f.Fuzz(func(t *testing.T, text string) {
		metadata := map[string]string{RecordKey: text}
		r, err := takeRecord(metadata)
		if err != nil {
			return
		}
		again, err := takeRecord(r.addTo(metadata))
		if err != nil || r.Rank >= r.Ways || again.Run != r.Run || again.Rank != r.Rank || !maps.Equal(again.Axes, r.Axes) {
			t.Fatalf("took %+v, which came back as %+v, %v", r, again, err)
		}
	})
}

// FuzzRule checks that any name can be given as its own glob.
func FuzzRule(f *testing.F) {
	f.Add("h[0]/a=b\\", int8(-1))
	f.Fuzz(func(t *testing.T, name string, axis int8) {
		rule, err := ParseRule(fmt.Sprintf("%s=%d", name, axis))
		if err != nil {
			t.Fatal(err)
		}
		if got, ok := rule.match(name); !ok || got != int(axis) {
			t.Fatalf("matched %v, on axis %d", ok, got)
		}
	})
}
