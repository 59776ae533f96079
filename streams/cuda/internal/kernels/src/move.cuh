// What every kernel is told about a move. descriptor.go mirrors these types.
#pragma once
#include "machine.cuh"

namespace sluice {

enum Mode : u8 { copy_bits, write_pattern, convert_values };

enum Scaling : u8 {
  unscaled,
  one_scale,      // in Head::value
  scale_vectors,  // in the list, and the same for all elements of a thread's vector
  scale_elements  // in the list
};

struct Head {
  u64 dst, src;
  u64 value[2];  // the pattern, or a scale and a bias in the precision of the conversion
  u64 list;      // where in the table the block offsets, or the first element's scale and bias, lie
  u32 count;     // of elements in a walk, and of tiles otherwise; below 2^31
  u32 unused;
  Mode mode;
  u8 rank, dst_width, src_width;
  DType dst_type, src_type;
  Scaling scaling;
  bool blocks;
};

struct Axis {
  Divisor size;
  i32 coef;      // stride in the list of scales
  i64 dst, src;  // strides in bytes
};

// Cursor locates an element.
struct Cursor {
  u64 dst, src;
  i32 coef;

  INLINE void advance(const Axis& axis, u32 steps) {
    dst += steps * axis.dst;
    src += steps * axis.src;
    coef += i32(steps) * axis.coef;
  }

  INLINE void enter_block(u64 list, u32 block) {
    auto offsets = global<Vector<i64, 2>>(list + 16ull * block);
    dst += offsets.at[0];
    src += offsets.at[1];
  }
};

}  // namespace sluice
