package tensor

import (
	"fmt"
	"math"
)

// shardTag is what a shard remembers of its whole. A count of 0 means no shard.
type shardTag struct {
	axis         uint8
	index, count int32
}

// ShardInfo places a shard in the tensor that it was cut from.
type ShardInfo struct {
	GlobalShape []int
	// The shard is part Index of Count equal parts along Axis.
	Axis, Index, Count int
	// Offset is where the shard starts on that axis.
	Offset int
}

// Shard returns part index of count equal parts along an axis. It carries an
// error if the axis does not divide.
func (t Tensor) Shard(axis, index, count int) Tensor {
	out := t.apply("shard", func(l Layout) (_ Layout, err error) {
		if axis, err = l.Axis(axis); err != nil {
			return l, err
		}
		if count < 1 || count > math.MaxInt32 || l.Shape[axis]%count != 0 {
			return l, fmt.Errorf("%w: axis %d of size %d does not divide into %d parts", ErrView, axis, l.Shape[axis], count)
		}
		if index, err = resolve("part", index, count); err != nil {
			return l, fmt.Errorf("%w parts", err)
		}
		size := l.Shape[axis] / count
		return l.slice(axis, index*size, (index+1)*size, 1)
	})
	if out.Err() == nil {
		out.shard = shardTag{uint8(axis), int32(index), int32(count)}
	}
	return out
}

// ShardInfo places t in its whole, if t is a shard or a dense copy of one. A
// further view of a shard is no longer a shard.
func (t Tensor) ShardInfo() (ShardInfo, bool) {
	if t.shard.count == 0 {
		return ShardInfo{}, false
	}
	info := ShardInfo{GlobalShape: t.Shape(), Axis: int(t.shard.axis), Index: int(t.shard.index), Count: int(t.shard.count)}
	info.Offset = info.Index * info.GlobalShape[info.Axis]
	info.GlobalShape[info.Axis] *= info.Count
	return info, true
}
