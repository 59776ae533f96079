package plan

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// run runs a plan whose input w is 0 to 11 as F32[3 4], and returns what it prints.
func run(t testing.TB, config actors.Config, source string) (string, error) {
	t.Helper()
	p, err := Parse("plan.yaml", []byte(source))
	if err != nil {
		return "", err
	}
	config.Streams = max(p.Streams(), 2)
	sched, err := actors.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	defer sched.Close(context.Background())
	values := []float32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}
	var inputs tensor.Container
	inputs.Set("w", actors.Wrap(sched, values, 3, 4))
	inputs.Set("😀", actors.Wrap(sched, []int8{-2, 4}))
	var out strings.Builder
	saved, err := p.Run(t.Context(), sched, &inputs, &out)
	if err == nil {
		err = saved.Free()
	}
	for i, v := range values {
		if v != float32(i) {
			t.Errorf("the input became %v", values)
		}
	}
	return out.String(), err
}

const sample = `# a comment
tensors:
  batch: {dtype: F32, shape: [4, 3], memory: pinned}
steps:
  - {op: copy, dst: batch, src: "w.permute(1, 0)", stream: 0}
  - {op: fill_zero, dst: "batch[2:]", stream: 1}
  - {op: materialize, src: "batch[::-1, 1:]", as: out, dtype: BF16}
  - {op: print_sample, src: out, offset: 3, count: 4}
save: [batch, out]
`

func TestPlansAsPeopleSaveThem(t *testing.T) {
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+sample)))
	for name, source := range map[string]string{
		"clean":     sample,
		"Windows":   "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"UTF-16":    string(wide),
		"markers":   "---\n" + sample + "---\n",
		"spellings": strings.NewReplacer("F32", "float32", "BF16", "torch.bfloat16", "pinned", "Pinned", "offset: 3", `offset: "03"`).Replace(sample),
		"merge key": strings.NewReplacer("- {op: copy, dst: batch,", "- {<<: [&c {op: copy, dst: w}, *c], dst: batch,").Replace(sample),
		"JSON": "\ufeff{\n\t\"steps\":[\n\t\t" + `{"op":"materialize","src":"\ud83d\ude00","as":"a\/b"},{"op":"fill_zero","dst":"w[:, 2:]"},` +
			`{"op":"print_sample","src":"w.permute(1, 0)[::-1, 1:]","offset":3,"count":4.0,"stream":null}]}`,
	} {
		if got, err := run(t, actors.Config{}, source); err != nil || got != "0 5 9 4\n" {
			t.Errorf("%s: printed %q, %v", name, got, err)
		}
	}
}

func TestOps(t *testing.T) {
	for _, c := range []struct{ x, steps, want string }{
		{"U64, shape: [2]", "{op: fill, dst: 'x[1]', value: 18446744073709551615}", "0 18446744073709551615"},
		{"I64, shape: [2]", "{op: fill, dst: 'x[1]', value: -9007199254740993}", "0 -9007199254740993"},
		{"BOOL, shape: [3]", "{op: fill, dst: 'x[0]', value: true}, {op: fill, dst: 'x[2]', value: 7}", "1 0 1"},
		{"F16, shape: [3]", "{op: fill, dst: x, value: -.inf}, {op: fill, dst: 'x[1]', value: NaN}, {op: fill, dst: 'x[2]', value: 5e-1}", "-Inf NaN 0.5"},
		{"I8, shape: [4], memory: disk", "{op: cast, dst: x, src: 'w[1]', scale: 2, bias: -1, stream: 9}", "7 9 11 13"},
		{"F16, shape: [2, 2], memory: host", "{op: cast, dst: x, src: 'w[1:, :2]', scale: [1, 0.5], axis: 0}", "4 5 4 4.5"},
		{"F32, shape: [2]", "{op: dequantize, dst: x, src: 😀, quantized: {scale: [0.5, 3], zero_point: 2, axis: 0}}", "-2 6"},
		{"F32, shape: [2]}, q: {dtype: I8, shape: [2], quantized: {scale: [0.5, 3], axis: 0}",
			"{op: copy, dst: q, src: 😀}, {op: dequantize, dst: x, src: 'q[::-1]'}", "12 -1"},
		{"F32, shape: [3]", "{op: copy_blocks, dst: x, src: 'w[2]', axis: 0, from: [3, 0], to: [0, 2]}", "11 0 8"},
		{"F32, shape: [2, 2]", "{op: copy_blocks, layers: [{dst: 'x[0]', src: 'w[1]'}, {dst: 'x[1]', src: 'w[2]'}], axis: 0, from: [3], to: [1]}", "0 7 0 11"},
		{"F32, shape: [5]", "{op: concat, dst: x, srcs: ['w[:, 1]', 'w[2, 2:]'], axis: 0}", "1 5 9 10 11"},
		{"F32, shape: [2, 3]", "{op: pad, dst: x, rows: ['w[1, :1]', 'w[2, :2]'], value: -1, side: left}", "-1 -1 4 -1 8 9"},
		{"F32, shape: [2, 2]", "{op: pad, dst: x, rows: ['w[1, :1]', 'w[2, :2]']}", "4 0 8 9"},
		{"F32, shape: [4]", "{op: materialize, src: w, as: x}, {op: materialize, src: 'x[-1]', as: x, memory: disk}", "8 9 10 11"},
	} {
		source := fmt.Sprintf("tensors: {x: {dtype: %s}}\nsteps: [%s, {op: print_sample, src: x, offset: 0, count: %d}]", c.x, c.steps, len(strings.Fields(c.want)))
		if got, err := run(t, actors.Config{}, source); err != nil || got != c.want+"\n" {
			t.Errorf("%s: printed %q, %v; want %s", c.steps, got, err, c.want)
		}
	}
}

func TestSamplesKeepPlanOrder(t *testing.T) {
	got, err := run(t, actors.Config{}, `steps:
- {op: print_sample, src: w, offset: 1, count: 2, format: hex, stream: 1}
- {op: print_sample, src: w, offset: 12, count: 0, stream: 0}
- {op: print_sample, src: 😀, count: 2}`)
	if want := "3f800000 40000000\n\n-2 4\n"; err != nil || got != want {
		t.Errorf("printed %q, %v; want %q", got, err, want)
	}
}

func TestFaultsAreFoundBeforeAnyStepRuns(t *testing.T) {
	const first = "steps:\n- {op: print_sample, src: w, offset: 0, count: 1}\n"
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 30 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	for _, c := range []struct{ source, want string }{
		{"# nothing", "plan.yaml: it is empty"},
		{"[1]", "line 1: expected keys with values, found a list"},
		{first + "svae: [w]", `line 3: unknown key "svae"; did you mean "save"?`},
		{first + "save: [W]", `line 3: save: there is no tensor "W"; did you mean "w"?`},
		{first + "steps: []", `line 3: "steps" is given twice`},
		{first + "---\nsave: [w]", "line 3: a second YAML document"},
		{first + "- {op: cpy}", `line 3: step 2: op: "cpy" is unknown; did you mean "copy"?`},
		{first + "- op: copy\n  dst: w\n  scr: w", `line 5: step 2 (copy): unknown key "scr"; did you mean "src"?`},
		{first + "- op: copy\n  dst: w\n  src: v[0]", `line 5: step 2 (copy): src "v[0]": there is no tensor "v"`},
		{first + "- {op: copy, dst: w}", `line 3: step 2 (copy): "src" is missing`},
		{first + "- {op: copy, dst: w, src: w.permute(1, 0)}", "put quotes around a view"},
		{first + "- {op: copy, dst: w[0], src: w}", "line 3: did not find expected ',' or '}'; close each bracket, and put quotes"},
		{first + "- op: copy\n\tdst: w", "tab"},
		{first + "- {op: copy, dst: 'w[0, :2]', src: 😀}", "use cast"},
		{first + "- {op: copy, dst: w, src: 'w[:, :3]'}", "axis 1"},
		{first + "- {op: cast, dst: w, src: w, scale: [1, 2, 3]}", `"axis" is missing`},
		{first + "- {op: fill, dst: 😀, value: 128}", "I8 cannot hold 128"},
		{first + "- {op: fill, dst: w, value: 1e999}", "no dtype can hold"},
		{first + "- {op: fill, dst: x, value: -9223372036854775809}\ntensors: {x: {dtype: I64, shape: []}}", "I64 cannot hold"},
		{first + "- {op: fill_zero, dst: w, stream: 1024}", "stream: 1024 is outside the limits of 0 to 1023"},
		{first + "- {op: print_sample, src: w, offset: 12, count: 1}", "step 2 (print_sample): bad view: 1 elements from offset 12"},
		{first + "- {op: copy_blocks, dst: w, src: w, axis: 0, from: [0, 1], to: [2, 2]}", "to repeats block 2"},
		{first + "- {op: copy_blocks, layers: [{dst: w, scr: w}], axis: 0, from: [], to: []}", `step 2 (copy_blocks): unknown key "scr"`},
		{first + "- {op: dequantize, dst: w, src: w}", "not quantized"},
		{first + "tensors: {w: {dtype: F32, shape: []}}", `line 3: tensor "w": an input has a tensor of the same name`},
		{first + "tensors: {x: {dtype: F33, shape: []}}", "F33"},
		{first + "tensors: {x: {dtype: F32, shape: [1.5]}}", `shape: expected a 64-bit integer, found "1.5"`},
		{first + "tensors: {x: {dtype: F32, shape: [1, 1, 1, 1, 1, 1, 1, 1, 1]}}", "limit of 8"},
		{first + "tensors: {x: {dtype: F32, shape: [4294967296, 4294967296]}}", "overflows"},
		{"steps: &a [*a]", "inside what it names"},
		{bomb, "with its aliases expanded, it is above the limit of 32 MiB"},
		{strings.Repeat("[", 1<<20), "depth"},
		{strings.Repeat(" ", MaxBytes+1), "above the limit of 32 MiB"},
	} {
		if got, err := run(t, actors.Config{}, c.source); got != "" || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.200q: printed %q, %v; want %s", c.source, got, err, c.want)
		}
	}
}

func TestLackOfMemoryNamesTheStep(t *testing.T) {
	_, err := run(t, actors.Config{MemoryLimit: 1 << 20}, "steps:\n- {op: materialize, src: 'w.broadcast(100000, 3, 4)', as: x}")
	if placed, ok := errors.AsType[*Error](err); !ok || placed.Line != 2 || !errors.Is(err, streams.ErrOutOfMemory) {
		t.Errorf("got %v", err)
	}
}

func TestTensorsAreFreedAfterTheirLastStep(t *testing.T) {
	source := "steps:\n- {op: materialize, src: 'w.broadcast(4096, 3, 4)', as: x0}\n"
	for i := range 100 {
		source += fmt.Sprintf("- {op: materialize, src: 'x%d.flip(2)', as: x%d}\n", i, i+1)
	}
	got, err := run(t, actors.Config{MemoryLimit: 1 << 20}, source+"- {op: print_sample, src: x100, offset: 4, count: 2}")
	if err != nil || got != "4 5\n" {
		t.Errorf("printed %q, %v", got, err)
	}
}

func TestCases(t *testing.T) {
	cases, err := ParseCases("cases.json", []byte(`{"b": {"group": "small", "repeat": 7, "steps": [{"op": "fill_zero", "dst": "x"}]}, "a": {}}`))
	if err != nil || len(cases) != 2 || cases[0].Name != "b" || cases[0].Group != "small" || cases[0].Repeat != 7 || cases[1].Repeat != 1 {
		t.Errorf("got %+v, %v", cases, err)
	}
	if _, err := ParseCases("cases.json", []byte(`{"a": {"steps": [{}]}}`)); err == nil || !strings.Contains(err.Error(), `case "a": step 1`) {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add(`{"steps": [{"op": "copy_blocks", "layers": [{"dst": "a", "src": "a"}], "axis": 1, "from": [0], "to": [-1]}]}`)
	f.Add("steps: [&a {op: pad, dst: a, rows: ['a[0]', 'a[1, 1:]']}, {<<: *a, side: left}, {op: concat, dst: a, srcs: [a], axis: 0}]")
	f.Add("tensors: {q: {dtype: I8, shape: [4], quantized: {scale: 2}}}\nsteps: [{op: dequantize, dst: a, src: q}, {op: cast, dst: a, src: q, bias: [1, 2], axis: 0}]")
	f.Fuzz(func(t *testing.T, source string) {
		p, err := Parse("plan.yaml", []byte(source))
		if err == nil {
			err = p.Check(described())
		}
		if err != nil && !strings.HasPrefix(err.Error(), "plan.yaml: ") {
			t.Fatalf("%v does not name the file", err)
		}
	})
}

func BenchmarkLongPlan(b *testing.B) {
	var source strings.Builder
	source.WriteString("steps:\n")
	for i := range 20000 {
		fmt.Fprintf(&source, "- {op: copy, dst: 'w[%d, ::-1]', src: 'w[%d]', stream: %d}\n", i%3, (i+1)%3, i%4)
	}
	for b.Loop() {
		if _, err := run(b, actors.Config{}, source.String()); err != nil {
			b.Fatal(err)
		}
	}
}
