//go:build cuda

package cuda

import (
	"context"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cuda/internal/ptx"
)

const defaultThreads = 256

// These hold for every compute capability.
var maxGrid, maxBlock = [3]int{math.MaxInt32, 65535, 65535}, [3]int{1024, 1024, 64}

// Kernel is a user's kernel on one device. It lasts until the device is closed.
type Kernel struct {
	device   *Device
	name     string
	function cu.Function
	threads  int // the most in a block
	sizes    []int
	offsets  []int32 // of the parameters, and then of their end
}

// LoadKernel compiles PTX and returns one of its entry points. The same text is compiled once.
func (d *Device) LoadKernel(source, name string) (*Kernel, error) {
	k := &Kernel{device: d, name: name, offsets: []int32{0}}
	if err := d.do(fmt.Sprintf("load kernel %q", name), func() (err error) {
		if k.sizes, err = ptx.ParamSizes(source, name); err != nil {
			return err
		}
		if k.function, err = d.function(source, name); err != nil {
			return err
		}
		k.threads, err = k.function.Attribute(cu.FnMaxThreadsPerBlock)
		return err
	}); err != nil {
		return nil, err
	}
	for i, size := range k.sizes {
		k.offsets = append(k.offsets, k.offsets[i]+int32(size+15)&^15)
	}
	return k, nil
}

// Config is the shape of a launch. In a Grid or Block that is set, a 0 counts as 1.
type Config struct {
	// Grid counts blocks. By default it has a thread for each element of the first tensor argument.
	Grid [3]int
	// Block counts threads. The default is 256, or the kernel's limit if that is lower.
	Block [3]int
	// Shared is the bytes of dynamic shared memory.
	Shared int
}

// Op returns an op that launches the kernel with one argument for each of its
// parameters. Submit it to a stream of the kernel's device. Arguments that do
// not fit the parameters fail the op, and launch nothing.
func (k *Kernel) Op(config Config, args ...Arg) ops.Native {
	args = slices.Clone(args)
	op := ops.Native{Label: k.name}
	for _, a := range args {
		if a.reads {
			op.Reads = append(op.Reads, a.tensor)
		}
		if a.writes {
			op.Writes = append(op.Writes, a.tensor)
		}
	}
	op.Launch = func(_ context.Context, stream uintptr, reads, writes []ops.Arg) error {
		if err := k.launch(config, Stream(stream), args, reads, writes); err != nil {
			return fmt.Errorf("kernel %q: %w", k.name, err)
		}
		return nil
	}
	return op
}

func (k *Kernel) launch(config Config, stream cu.Stream, args []Arg, reads, writes []ops.Arg) error {
	if len(args) != len(k.sizes) {
		return fmt.Errorf("%w: it has %d parameters and got %d arguments", ops.ErrInvalid, len(k.sizes), len(args))
	}
	if current, err := cu.CurrentContext(); err != nil || current != k.device.context || k.device.closed.Load() {
		return fmt.Errorf("%w: it runs only on the streams of %s, while that is open", ops.ErrInvalid, k.device.info.Name)
	}
	values, elements := make([]byte, k.offsets[len(args)]), -1
	for i, a := range args {
		var bound ops.Arg
		if a.reads {
			bound, reads = reads[0], reads[1:]
		}
		if a.writes {
			bound, writes = writes[0], writes[1:]
		}
		if elements < 0 && (a.reads || a.writes) {
			elements = bound.Tensor.Len()
		}
		if err := a.encode(values[k.offsets[i]:][:k.sizes[i]], bound); err != nil {
			return fmt.Errorf("argument %d: %w", i, err)
		}
	}
	if config.Grid == [3]int{} && elements == 0 {
		return nil
	}
	if err := k.complete(&config, elements); err != nil {
		return err
	}
	return launch(k.function, config, stream, unsafe.Pointer(unsafe.SliceData(values)), k.offsets[:len(args)])
}

// complete fills in the defaults of a Config and checks it.
func (k *Kernel) complete(c *Config, elements int) error {
	if c.Block == [3]int{} {
		c.Block[0] = min(defaultThreads, k.threads)
	}
	threads := 1
	for i, limit := range maxGrid {
		if c.Grid[i] < 0 || c.Grid[i] > limit || c.Block[i] < 0 || c.Block[i] > maxBlock[i] {
			return fmt.Errorf("%w: grid %v or block %v is out of range on axis %d", ops.ErrInvalid, c.Grid, c.Block, i)
		}
		threads *= max(c.Block[i], 1)
	}
	if threads > k.threads {
		return fmt.Errorf("%w: block %v has more than the kernel's limit of %d threads", ops.ErrInvalid, c.Block, k.threads)
	}
	if c.Grid == [3]int{} {
		c.Grid[0] = min((elements+threads-1)/threads, math.MaxInt32)
	}
	if c.Shared < 0 || c.Shared > math.MaxInt32 {
		return fmt.Errorf("%w: %d bytes of shared memory", ops.ErrInvalid, c.Shared)
	}
	if c.Shared == 0 {
		return nil
	}
	// Kernels may share a function, so the device's lock guards its limit.
	k.device.mu.Lock()
	defer k.device.mu.Unlock()
	if err := allowShared(k.function, c.Shared); err != nil {
		return fmt.Errorf("%d bytes of shared memory: %w", c.Shared, err)
	}
	return nil
}
