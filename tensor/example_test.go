package tensor_test

import (
	"fmt"

	"github.com/sluice/sluice/tensor"
)

func Example() {
	images := tensor.Describe(tensor.U8, 8, 224, 224, 3)
	fmt.Println(images.Index(2).Flip(-1).Permute(2, 0, 1))
	fmt.Println(images.Shard(3, 0, 2).Flip(0).Err())
	// Output:
	// U8[3 224 224] strides [-1 672 3] offset 301058
	// shard of U8[8 224 224 3]: bad view: axis 3 of size 3 does not divide into 2 parts
}

func ExampleContainer_Shard() {
	var model tensor.Container // shapes only: no memory yet
	model.Set("up_proj", tensor.Describe(tensor.BF16, 14336, 4096))
	model.Set("norm", tensor.Describe(tensor.BF16, 4096))

	mine, _ := model.Shard(3, 8, func(_ string, t tensor.Tensor) (int, bool) { return 0, t.Rank() == 2 })
	for name, t := range mine.All() {
		info, split := t.ShardInfo()
		fmt.Println(name, t.Shape(), split, info.GlobalShape, info.Offset)
	}
	// Output:
	// up_proj [1792 4096] true [14336 4096] 5376
	// norm [4096] false [] 0
}

func ExampleTensor_Operand() {
	keys := tensor.Describe(tensor.F16, 32, 2048, 128).Permute(0, 2, 1)
	operand, _ := keys.Operand(0)
	fmt.Printf("%+v\n", operand)
	// Output: {Address:0 Rows:128 Cols:2048 Batch:32 Transpose:false Leading:128 BatchStride:262144}
}
