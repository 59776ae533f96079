package main

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice/internal/plan"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

func invoke(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	command, err := kong.Must(new(commandLine), kong.BindTo(&out, (*io.Writer)(nil))).Parse(args)
	if err == nil {
		err = command.Run()
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func results(t *testing.T, args ...string) (all []result) {
	t.Helper()
	for line := range strings.Lines(invoke(t, append(args, "--json", "--time=0s")...)) {
		var r result
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		all = append(all, r)
	}
	return all
}

func TestEveryOpAgreesWithTheReferenceAtAnyScale(t *testing.T) {
	plain := results(t, "--cases=testdata/ops.yaml")
	scaled := results(t, "--cases=testdata/ops.yaml", "--name=^[^u]", "--scale=3")
	if len(plain) != 6 || len(scaled) != 5 {
		t.Fatalf("got %d and %d results", len(plain), len(scaled))
	}
	for i, r := range scaled {
		if r.Name != plain[i].Name || r.Bytes != 3*plain[i].Bytes {
			t.Errorf("%+v is not three times %+v", r, plain[i])
		}
	}
	// The case moves 384 KiB.
	if r := results(t, "--cases=testdata/ops.yaml", "--name=concat", "--scale=1MiB"); r[0].Bytes != 3*384<<10 {
		t.Errorf("got %+v", r)
	}
}

func TestPublicCasesLoad(t *testing.T) {
	all, err := (&runCommand{Group: []string{"dense", "small"}, Scale: scale{amount: 1 << 30, inBytes: true}}).workloads()
	if err != nil || len(all) != 12 {
		t.Fatalf("got %d cases, %v", len(all), err)
	}
	for _, w := range all {
		if large := w.traffic(1) >= 1<<30; large != (w.group == "dense") {
			t.Errorf("%s moves %d bytes", w.name, w.traffic(1))
		}
	}
}

func randomWorkloads(t *testing.T) []*workload {
	t.Helper()
	args := []string{"random", "--seed=7", "--count=80", "--max=32KiB"}
	text := invoke(t, args...)
	if text != invoke(t, args...) {
		t.Fatal("one seed gave two files")
	}
	path := filepath.Join(t.TempDir(), "cases.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	all, err := (&runCommand{Cases: path}).workloads()
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func testRig(t *testing.T) *rig {
	r, err := newRig("cpu", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.sched.Close(background) })
	return r
}

func TestRandomCasesAgreeWithTheReference(t *testing.T) {
	r := testRig(t)
	for _, w := range randomWorkloads(t) {
		w.repeat = 1
		if err := r.with(t.Context(), w, func(reg *region) error { return r.check(t.Context(), reg) }); err != nil {
			t.Errorf("%s: %v", w.name, err)
		}
	}
}

func TestTheCheckFindsASkippedOp(t *testing.T) {
	cases, err := plan.LoadCases("testdata/ops.yaml")
	if err != nil {
		t.Fatal(err)
	}
	r := testRig(t)
	for _, c := range cases[:5] {
		w, err := newWorkload(c)
		if err == nil {
			err = r.with(t.Context(), w, func(reg *region) error {
				reg.submit = reg.submit[:len(reg.submit)-1]
				return r.check(t.Context(), reg)
			})
		}
		if err == nil || !strings.Contains(err.Error(), "wrong result") {
			t.Errorf("%s: got %v", c.Name, err)
		}
	}
}

func TestSectorsAreThoseOfTheElements(t *testing.T) {
	for _, w := range randomWorkloads(t) {
		a := w.steps[0].assignments()[0]
		for _, view := range []tensor.Tensor{a.dst, a.src, a.src.Select(-1, 1).Unsqueeze(0).Repeat(0, 3)} {
			for _, sector := range []int{1, gpuSector} {
				seen, width := map[int]bool{}, view.DType().Size()
				eachRow(&[3]tensor.Layout{view.Layout()}, func(n int, at, step [3]int) {
					for i := range n * width {
						seen[((at[0]+i/width*step[0])*width+i%width)/sector] = true
					}
				})
				if got := touched(view, sector); got != len(seen)*sector {
					t.Errorf("%v touches %d bytes in sectors of %d, not %d", view, len(seen)*sector, sector, got)
				}
			}
		}
	}
}

func TestReport(t *testing.T) {
	r := report{device: streams.Info{OnHost: true}, peers: "peers", results: []result{
		{Name: "<a|b>\x1b", Group: "cast", NS: 10, Plain: 9, NumPy: 320, Torch: 900},
		{Name: "slow", Group: "cast", NS: 10, Plain: 2, NumPy: 80, Torch: 5},
		{Name: "no torch", Group: "dense", NS: 10, Plain: 10, NumPy: 20},
	}}
	if s := cpuGoals[1].judge(r.results); math.Abs(s.mean-4) > 1e-9 || s.least != 0.5 || s.worst != "slow" {
		t.Errorf("got %+v", s)
	}
	summary := r.tables()[1]
	if !slices.Contains(summary[1], "MISSED") || !slices.Contains(summary[2], "met") {
		t.Errorf("got %q", summary)
	}
	if r.sort(true); r.results[0].Name != "slow" {
		t.Errorf("the worst is %s", r.results[0].Name)
	}
	if !strings.Contains(r.markdown(), `| &lt;a\|b>\x1b |`) || strings.Contains(r.text(), "\x1b") {
		t.Errorf("a name is not escaped in:\n%s", r.markdown())
	}
	var chart struct {
		Text []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(r.chart()), &chart); err != nil || !slices.Contains(chart.Text, `<a|b>\x1b`) {
		t.Errorf("the chart has %q: %v", chart.Text, err)
	}
}
