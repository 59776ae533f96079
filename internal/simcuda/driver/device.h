// Lets CUDA source compile for the host. Kernels reach memory through sluice::global
// and sluice::shared, which check every access. Warps are not modelled.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#pragma GCC visibility push(hidden)

#define SLUICE_SIMULATED
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
// One block runs at a time. The section lets the driver fill shared memory with garbage before each.
#define __shared__ static __attribute__((section("simcuda_shared")))

struct dim3 {
  unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();

using std::fmax, std::fmin, std::max, std::min;
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int k = 0; k < 4; k++) result |= ((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * k & 7) & 0xFF) << 8 * k;
  return result;
}
inline float __saturatef(float a) { return a > 0 ? min(a, 1.0f) : 0; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }

namespace simcuda {

void* resolve(uint64_t address, size_t size, size_t alignment);
[[noreturn]] void bad_shared(unsigned offset, size_t size);

inline void check_shared(unsigned offset, size_t size, size_t capacity) {
  if (offset % size != 0 || offset + size > capacity) bad_shared(offset, size);
}

// A fetch lands when its thread awaits it, and no sooner.
void start_fetch(void* to, const void* from);
void await_fetches();

template <class T>
void fetch(T& to, uint64_t from) {
  start_fetch(&to, resolve(from, 16, 16));
}

inline float min_or_nan(float a, float b) { return a != a || b != b ? __builtin_nanf("0x3FFFFF") : min(a, b); }

inline float from_half(uint16_t bits) {
  _Float16 half;
  memcpy(&half, &bits, sizeof half);
  return half;
}

inline uint16_t to_half(float value) {
  _Float16 half = value;
  uint16_t bits;
  memcpy(&bits, &half, sizeof bits);
  return bits;
}

}  // namespace simcuda

#pragma GCC visibility pop
