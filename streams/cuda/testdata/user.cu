// Kernels as a user writes them, for the examples and tests.
#include "sluice.cuh"

using sluice::i64, sluice::Tensor, sluice::Vector;

// y += a * x, for F32 views of one shape.
extern "C" __global__ void axpy(const __grid_constant__ Tensor y, const __grid_constant__ Tensor x, float a) {
  bool wide = y.vector_width == 4 && x.vector_width == 4;
  for (i64 i = sluice::first_index(); i < (wide ? y.length / 4 : y.length); i += sluice::index_step()) {
    if (!wide) {
      y.at<float>(i) += a * x.at<float>(i);
      continue;
    }
    auto from = x.at<Vector<float, 4>>(4 * i), sum = y.at<Vector<float, 4>>(4 * i);
    for (int j = 0; j < 4; j++) sum.at[j] += a * from.at[j];
    y.at<Vector<float, 4>>(4 * i) = sum;
  }
}

// Writes what the header says about t, and about one index of it, as I64.
extern "C" __global__ void describe(i64* out, const __grid_constant__ Tensor t, i64 index) {
  if (sluice::first_index() != 0) return;
  auto next = reinterpret_cast<sluice::u64>(out);
  auto put = [&](i64 value) {
    sluice::global<i64>(next) = value;
    next += sizeof value;
  };
  put(t.dtype), put(t.rank), put(t.length), put(t.buffer_length), put(t.offset), put(t.vector_width), put(t.position(index));
  for (int axis = 0; axis < t.rank; axis++) put(t.shape[axis]), put(t.strides[axis]), put(t.coordinate(index, axis));
}

// Stores 16 bytes at any address, to show what a bad one does.
extern "C" __global__ void __launch_bounds__(64) poke(sluice::u64 address) { sluice::global<Vector<int, 4>>(address) = {}; }
