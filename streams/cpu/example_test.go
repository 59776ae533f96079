package cpu_test

import (
	"fmt"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
)

// A back end packs a strided view into its staging buffer. Here the view is a transposed 2x3 matrix.
func ExampleExecute() {
	matrix, staging := []byte{1, 2, 3, 4, 5, 6}, make([]byte, 6)
	t := ops.Transfer{Rank: 2, DstWidth: 1, SrcWidth: 1, Align: 1}
	t.Axes[0], t.Axes[1] = ops.Axis{N: 2, Dst: 1, Src: 3}, ops.Axis{N: 3, Dst: 2, Src: 1}
	t.Normalize()

	err := cpu.Execute([]streams.Move{{Transfer: &t, To: streams.HostMemory(staging), From: streams.HostMemory(matrix)}})
	fmt.Printf("%d %v\n", staging, err)
	// Output: [1 4 2 5 3 6] <nil>
}
