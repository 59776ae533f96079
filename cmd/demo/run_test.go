package main

import (
	"context"
	"encoding/xml"
	"maps"
	"os"
	"strings"
	"testing"
)

// invoke runs a command line, whose arguments have no spaces.
func invoke(ctx context.Context, line string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	return execute(ctx, strings.Fields(line), &out, &errs), out.String(), errs.String()
}

// inFolderOfPlans enters a new folder that has some plans, and "a,b.safetensors" with w = I16[[1 1 1] [2 2 2]].
func inFolderOfPlans(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"make.yaml": "tensors: {w: {dtype: I16, shape: [2, 3]}, q: {dtype: I8, shape: [], quantized: {scale: 2}}}\n" +
			"steps: [{op: fill, dst: w, value: 1}, {op: fill, dst: 'w[1]', value: 2}]\nsave: [w, q]",
		"turn.yaml": "steps: [{op: materialize, src: 'w.permute(1, 0)', as: v, stream: 7}, {op: fill_zero, dst: w}]\nsave: [v]",
		"look.yaml": "steps: [{op: print_sample, src: v, offset: 0, count: 6}]",
		"huge.yaml": "steps: [{op: print_sample, src: w, offset: 0, count: 1}, {op: materialize, src: 'w.broadcast(1000000000000000, 2, 3)', as: v}]",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if code, _, stderr := invoke(t.Context(), "run make.yaml --out a,b.safetensors"); code != 0 {
		t.Fatal(stderr)
	}
}

func folderContents(t *testing.T) map[string]string {
	entries, err := os.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	contents := map[string]string{}
	for _, e := range entries {
		data, err := os.ReadFile(e.Name())
		if err != nil {
			t.Fatal(err)
		}
		contents[e.Name()] = string(data)
	}
	return contents
}

func TestBuiltInPipeline(t *testing.T) {
	code, stdout, stderr := invoke(t.Context(), "--streams 3")
	if code != 0 || stderr != "" {
		t.Fatalf("exit %d: %s", code, stderr)
	}
	for _, want := range []string{"shard 1: -65 -58 -51", "elements are right", "GB/s", "16 ops on 3 streams", "Trace "} {
		if !strings.Contains(stdout, want) {
			t.Errorf("no %q in:\n%s", want, stdout)
		}
	}
}

func TestRunLoadsRunsAndSaves(t *testing.T) {
	inFolderOfPlans(t)
	before := folderContents(t)
	if code, stdout, stderr := invoke(t.Context(), "run turn.yaml --in a,b.safetensors --out v.safetensors --timeline t.svg --streams 1"); code != 0 || stdout+stderr != "" {
		t.Fatalf("exit %d: %s%s", code, stdout, stderr)
	}
	if _, stdout, stderr := invoke(t.Context(), "run look.yaml --in v.safetensors --in a,b.safetensors"); stdout != "1 2 1 2 1 2\n" {
		t.Errorf("printed %q; %s", stdout, stderr)
	}
	after := folderContents(t)
	if after["a,b.safetensors"] != before["a,b.safetensors"] {
		t.Error("the input changed")
	}
	if err := xml.Unmarshal([]byte(after["t.svg"]), new(struct{})); err != nil || !strings.Contains(after["t.svg"], "materialize") {
		t.Errorf("the timeline is %q: %v", after["t.svg"], err)
	}
}

func TestRunFailsWithOneMessageAndChangesNoFile(t *testing.T) {
	inFolderOfPlans(t)
	before := folderContents(t)
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	const turn = "run turn.yaml --in a,b.safetensors "
	for _, c := range []struct {
		line, want string
		code       int
	}{
		{"run", "<plan>", exitUsage},
		{turn + "--streams 1025", "1 to 1024", exitUsage},
		{turn + "--device tpu", `"tpu"`, exitFailure},
		{"run \x1b[2J\xff", `\x1b[2J`, exitFailure},
		{"run look.yaml --in a,b.safetensors --out make.yaml", `look.yaml: line 1: step 1 (print_sample): src "v"`, exitFailure},
		{"run huge.yaml --in a,b.safetensors --out make.yaml --timeline t.svg", "step 2 (materialize)", exitFailure},
		{turn + "--in a,b.safetensors", "both have a tensor", exitFailure},
		{turn + "--in missing.npy", "missing.npy", exitFailure},
		{turn + "--out ./a,b.safetensors", "is an input", exitFailure},
		{turn + "--timeline turn.yaml", "is an input", exitFailure},
		{turn + "--out x --timeline ./x", "are both", exitFailure},
		{turn + "--out missing/x", "--out", exitFailure},
		{turn + "--out x --timeline missing/x", "--timeline", exitFailure},
		{turn + "--out make.yaml", "interrupted", exitFailure},
	} {
		ctx := t.Context()
		if c.want == "interrupted" {
			ctx = interrupted
		}
		code, stdout, stderr := invoke(ctx, c.line)
		if code != c.code || stdout != "" || !strings.Contains(stderr, c.want) || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%q: exit %d, printed %q and %q; want %s", c.line, code, stdout, stderr, c.want)
		}
		if !maps.Equal(folderContents(t), before) {
			t.Fatalf("%q changed the folder", c.line)
		}
	}
}
