// What the kernels need beyond C++. The simulated driver has its own version of each instruction.
#pragma once
#include "sluice.cuh"

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define EACH(statement) \
  UNROLLED for (int j = 0; j < N; j++) { statement; }

namespace sluice {

template <int Bytes> struct WordOf { using type = Vector<u32, Bytes / 4>; };
template <> struct WordOf<1> { using type = u8; };
template <> struct WordOf<2> { using type = u16; };
template <> struct WordOf<4> { using type = u32; };
template <> struct WordOf<8> { using type = u64; };

// Word is a type that moves Bytes in one access.
template <int Bytes> using Word = typename WordOf<Bytes>::type;

// A Lane is the register that holds an element of W bytes, in its low bits. Elements are loaded
// with zeros above them, and what a conversion leaves there is dropped when they are stored.
constexpr int any = 0;
template <int W> using Lane = Word<W == any ? 8 : W < 4 ? 4 : W>;

template <class To, class From>
INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <int W, int N>
INLINE void unpack(Lane<W> (&lanes)[N], const Word<W * N>& whole) {
  Word<W * N> copy = whole;
  if constexpr (W >= 4) {
    memcpy(lanes, &copy, sizeof copy);
  } else {
    u32 words[(W * N + 3) / 4] = {};
    memcpy(words, &copy, sizeof copy);
    EACH(lanes[j] = __byte_perm(words[j * W / 4], 0, W == 1 ? 0x4440 + j % 4 : j % 2 ? 0x4432 : 0x4410))
  }
}

template <int W, int N>
INLINE Word<W * N> pack(const Lane<W> (&lanes)[N]) {
  if constexpr (W >= 4) {
    return bits_as<Word<W * N>>(lanes);
  } else if constexpr (W * N == 2) {
    return __byte_perm(lanes[0], lanes[1], 0x40);
  } else {
    auto half = [&](int k) { return W == 2 ? lanes[k] : __byte_perm(lanes[2 * k], lanes[2 * k + 1], 0x40); };
    u32 words[W * N / 4];
    UNROLLED for (int k = 0; k < W * N / 4; k++) words[k] = __byte_perm(half(2 * k), half(2 * k + 1), 0x5410);
    return bits_as<Word<W * N>>(words);
  }
}

// Ten blocks of this size fit in a multiprocessor of an H100.
constexpr u32 tile_capacity = 21 * 1024;
__shared__ struct alignas(128) { u8 bytes[tile_capacity]; } tile_memory;

template <class T>
INLINE T& shared(u32 offset) {
#ifdef SLUICE_SIMULATED
  simcuda::check_shared(offset, sizeof(T), tile_capacity);
#endif
  return *reinterpret_cast<T*>(tile_memory.bytes + offset);
}

template <class T>
INLINE void store_whole(u64 to, T value) {
  global<T>(to) = value;
}

#ifdef SLUICE_SIMULATED
using simcuda::await_fetches, simcuda::fetch, simcuda::from_half, simcuda::min_or_nan, simcuda::to_half;
#else
// fetch starts a copy to shared memory. It holds no register, so any number can be in flight.
INLINE void fetch(Word<16>& to, u64 from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(&to))), "l"(from) : "memory");
}

// await_fetches waits for this thread's fetches. Other threads see them after a barrier.
INLINE void await_fetches() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Left to itself, the compiler may split a wide store, to share its parts with narrow ones on another path.
INLINE void store_whole(u64 to, u64 value) { asm volatile("st.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory"); }

// min_or_nan returns the NaN 7FFFFFFF if either is a NaN.
INLINE float min_or_nan(float a, float b) {
  float least;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(least) : "f"(a), "f"(b));
  return least;
}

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
