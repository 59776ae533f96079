// What the kernels need beyond C++. The simulated driver has its own version of each instruction.
#pragma once
#include "sluice.cuh"

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

namespace sluice {

template <int Bytes> struct WordOf { using type = Vector<u32, Bytes / 4>; };
template <> struct WordOf<1> { using type = u8; };
template <> struct WordOf<2> { using type = u16; };
template <> struct WordOf<4> { using type = u32; };
template <> struct WordOf<8> { using type = u64; };

// Word is a type that moves Bytes in one access.
template <int Bytes> using Word = typename WordOf<Bytes>::type;

template <class To, class From>
INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Ten blocks of this size fit in a multiprocessor of an H100.
constexpr u32 tile_capacity = 21 * 1024;
__shared__ Word<16> tile_memory[tile_capacity / 16];

template <class T>
INLINE T& shared(u32 offset) {
#ifdef SLUICE_SIMULATED
  simcuda::check_shared(offset, sizeof(T), tile_capacity);
#endif
  return *reinterpret_cast<T*>(reinterpret_cast<u8*>(tile_memory) + offset);
}

#ifdef SLUICE_SIMULATED
using simcuda::await_fetches, simcuda::fetch, simcuda::from_half, simcuda::to_half;
#else
// fetch starts a copy to shared memory. It holds no register, so any number can be in flight.
INLINE void fetch(Word<16>& to, u64 from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(&to))), "l"(from) : "memory");
}

// await_fetches waits for this thread's fetches. Other threads see them after a barrier.
INLINE void await_fetches() { asm volatile("cp.async.wait_all;" ::: "memory"); }

INLINE float from_half(u16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

INLINE u16 to_half(float value) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}
#endif

}  // namespace sluice
