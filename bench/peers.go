package main

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"time"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

//go:embed peers.py
var peersScript string

// peers is a Python process that times each case right after sluice, so both meet the machine in the same state.
type peers struct {
	process  *exec.Cmd
	requests io.WriteCloser
	replies  *json.Decoder
	versions string
}

func startPeers(python string, device streams.Info, budget time.Duration) (*peers, error) {
	name := "cpu"
	if !device.OnHost {
		name = device.Name
	}
	p := &peers{process: exec.Command(python, "-c", peersScript, name, strconv.Itoa(runtime.GOMAXPROCS(0)), fmt.Sprint(budget.Seconds()))}
	p.process.Stderr = os.Stderr
	requests, inErr := p.process.StdinPipe()
	replies, outErr := p.process.StdoutPipe()
	if err := cmp.Or(inErr, outErr, p.process.Start()); err != nil {
		return nil, fmt.Errorf("--peers: %w", err)
	}
	p.requests, p.replies = requests, json.NewDecoder(replies)
	if err := p.replies.Decode(&p.versions); err != nil {
		p.close()
		return nil, fmt.Errorf("--peers: %s did not start; it needs numpy, torch for %s and, on the CPU, ml_dtypes: %w", python, name, err)
	}
	return p, nil
}

func (p *peers) close() {
	_ = p.requests.Close()
	_ = p.process.Wait() // a failure has shown as a missing reply
}

func (p *peers) describe() string {
	if p == nil {
		return ""
	}
	return p.versions
}

// measure adds the peers' times to res.
func (p *peers) measure(w *workload, res *result) error {
	err := json.NewEncoder(p.requests).Encode(w.forPeers())
	if err == nil {
		err = p.replies.Decode(res)
	}
	if err != nil {
		return fmt.Errorf("--peers: %w", err)
	}
	time.Sleep(openMPSpin)
	return nil
}

// openMPSpin outlasts the 200 ms for which PyTorch's idle threads keep a core, which the next case would lack.
const openMPSpin = 220 * time.Millisecond

// forPeers describes w with layouts instead of view expressions, so that the script parses and scales nothing.
func (w *workload) forPeers() object {
	view := func(t tensor.Tensor) object {
		return object{"buffer": bufferOf(t), "shape": append([]int{}, t.Shape()...), "strides": append([]int{}, t.Strides()...), "offset": t.Offset()}
	}
	var buffers, steps []object
	for _, b := range w.buffers {
		buffers = append(buffers, object{"dtype": b.whole.DType().String(), "count": b.whole.Len(), "memory": b.whole.Storage().Place.Kind.String()})
	}
	for _, s := range w.steps {
		moves, layers := []object{}, []object{}
		for _, a := range s.assignments() {
			move := object{"dst": view(a.dst)}
			if a.src.IsZero() {
				move["value"] = a.value.String()
			} else {
				move["src"] = view(a.src)
			}
			if c := a.scales; c != nil {
				move["scales"] = object{"scale": c.Scale, "bias": c.Bias, "affine": c.Affine,
					"strides": c.Layout.Strides[:c.Layout.Rank], "offset": c.Layout.Offset}
			}
			moves = append(moves, move)
		}
		step := object{"op": s.op.Name(), "moves": moves}
		if op, ok := s.op.(ops.CopyBlocks); ok {
			for _, layer := range layersOf(op) {
				layers = append(layers, object{"dst": view(layer.Dst), "src": view(layer.Src)})
			}
			step["layers"], step["axis"], step["from"], step["to"] = layers, op.Axis, op.From, op.To
		}
		steps = append(steps, step)
	}
	return object{"name": w.name, "repeat": w.repeat, "buffers": buffers, "steps": steps}
}
