// The CUDA header of sluice. It needs C++17 and no other header, so that NVRTC
// takes it as well as nvcc.
#pragma once

namespace sluice {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

constexpr int max_rank = 8;

// The values are those of tensor.DType.
enum DType : u8 { F64 = 1, F32, F16, BF16, F8_E4M3, F8_E5M2, I64, I32, I16, I8, U64, U32, U16, U8, BOOL };

// Vector is N elements that move in one access, of at most 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
  T at[N];
};

// global returns the T at an address in device or pinned memory, which must be aligned for it.
template <class T>
__device__ __forceinline__ T& global(u64 address) {
#ifdef SLUICE_SIMULATED
  return *static_cast<T*>(simcuda::resolve(address, sizeof(T), alignof(T)));
#else
  return *static_cast<T*>(__cvta_global_to_generic(address));
#endif
}

// Divisor divides numbers below 2^31 by n, with a multiplication and a shift.
struct Divisor {
  u32 n, magic, shift;

  __device__ __forceinline__ u32 divide(u32 x) const { return (__umulhi(x, magic) + x) >> shift; }

  // take returns x % n and leaves x / n in x.
  __device__ __forceinline__ u32 take(u32& x) const {
    u32 quotient = divide(x), remainder = x - quotient * n;
    x = quotient;
    return remainder;
  }
};

// Tensor is a strided view, as a kernel parameter. An index counts its elements
// in row-major order. Declare the parameter `const __grid_constant__`, or each
// thread copies it to local memory.
struct Tensor {
  u64 address;        // of the element whose coordinates are all 0
  i64 length;         // elements in the view
  i64 buffer_length;  // elements in the whole buffer
  i64 offset;         // of address in that buffer, in elements
  i64 shape[max_rank];
  i64 strides[max_rank];  // in elements, and signed
  i32 rank;
  // From any index that is a multiple of vector_width, that many elements are
  // adjacent and aligned as a Vector.
  i32 vector_width;
  i32 element_size;
  DType dtype;

  // coordinate returns the position of an index on one axis.
  __device__ __forceinline__ i64 coordinate(i64 index, int axis) const {
    for (int k = rank - 1; k > axis; k--) index /= shape[k];
    return index % shape[axis];
  }

  // position returns how many elements from address an index lies.
  __device__ __forceinline__ i64 position(i64 index) const {
    i64 sum = 0;
    for (int k = rank - 1; k > 0; k--) {
      sum += index % shape[k] * strides[k];
      index /= shape[k];
    }
    return sum + index * strides[0];
  }

  // at returns the element at an index, or the Vector that starts there.
  template <class T>
  __device__ __forceinline__ T& at(i64 index) const {
    return global<T>(address + position(index) * element_size);
  }
};

// A grid of any size covers n items with: for (i64 i = first_index(); i < n; i += index_step()).
__device__ __forceinline__ i64 first_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ __forceinline__ i64 index_step() { return i64(gridDim.x) * blockDim.x; }

}  // namespace sluice
