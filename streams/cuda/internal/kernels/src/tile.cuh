// A tile is a box of elements that passes through shared memory. A block loads
// its source runs in aligned 16-byte vectors, as they lie. Each thread then
// gathers a vector of the destination, converts it and stores it whole. So
// transposes, narrow axes, flips, steps, misalignment and casts are one method.
//
// All tiles have one size. The last on each axis is moved back to fit, and
// writes some elements a second time with the same values.
#pragma once
#include "convert.cuh"

namespace sluice {

constexpr int tile_threads = 128;

// Row is an axis of the box along which runs repeat.
struct Row {
  Divisor size;
  i32 shared;  // stride in shared memory. On the source side it equals `global` modulo 16, which keeps vectors aligned
  i64 global;
  i32 coef, unused;
};

struct Tile {
  u64 table;
  Head head;           // its src is the lowest byte of the first source run
  u64 lowest, beyond;  // the bounds of the source's memory
  Axis grid[max_rank];
  u32 extent[max_rank], last[max_rank];  // of the box on each axis, and where the last box starts

  Row src_rows[3];
  Divisor src_vectors;  // that a source run can touch
  u32 src_bytes, loads;
  // Extra bytes after each vector's worth of rows, if the destination's first axis is src_rows[0].
  // They spread the lanes that gather down a column over the banks.
  u32 skew;

  Row dst_rows[2];
  Divisor dst_vectors;  // that a destination run can touch
  u32 dst_length, stores;
  u32 origin;  // of the box's first element, from the lowest byte of its run
  // A destination run is the first axis, `inner`, repeated along the second, `outer`.
  Divisor inner;
  i32 inner_shared, outer_shared, inner_coef, outer_coef;
  u32 straddle;  // 2^20 / inner.n rounded up if a vector can span repeats, and otherwise 0
};

template <int V>
INLINE void load_tile(const Tile& t, u64 src) {
  ROLLED for (u32 i = threadIdx.x; i < t.loads; i += tile_threads) {
    u32 vector = i, to = src % 16;
    u64 from = src;
    if (t.loads > t.src_vectors.n) {
      u32 rest = i;
      vector = t.src_vectors.take(rest);
      u32 first = t.src_rows[0].size.take(rest), second = t.src_rows[1].size.take(rest);
      from += first * t.src_rows[0].global + second * t.src_rows[1].global + rest * t.src_rows[2].global;
      to += first * t.src_rows[0].shared + first / V * t.skew + second * t.src_rows[1].shared + rest * t.src_rows[2].shared;
    }
    if (16 * vector >= to % 16 + t.src_bytes) continue;
    from = (from & ~15ull) + 16 * vector;
    to = (to & ~15u) + 16 * vector;
    if (from >= t.lowest && from + 16 <= t.beyond) {
      fetch(shared<Word<16>>(to), from);
      continue;
    }
    ROLLED for (u32 k = 0; k < 16; k++) {
      if (from + k >= t.lowest && from + k < t.beyond) shared<u8>(to + k) = global<u8>(from + k);
    }
  }
  await_fetches();
}

// store_vector moves the N elements of a run that start at element `first`, which is negative if the run starts within them.
template <int DW, int SW, int N, bool Converts>
INLINE void store_vector(const Tile& t, u64 run, i32 first, u32 at, i32 coef) {
  u32 outer = t.inner.divide(max(first, 0));
  i32 inner = first - i32(outer * t.inner.n);
  at += inner * t.inner_shared + u32(inner) / N * t.skew + outer * t.outer_shared;
  coef += inner * t.inner_coef + i32(outer) * t.outer_coef;

  auto repeats = [&](int j) { return i32(u32(inner + j) * t.straddle >> 20); };
  auto inside = [&](int j) { return u32(first + j) < t.dst_length; };
  auto gather = [&](int j) {
    return shared<Word<SW>>(at + j * t.inner_shared + repeats(j) * (t.outer_shared - i32(t.inner.n) * t.inner_shared));
  };
  bool whole = first >= 0 && inside(N - 1);

  Word<SW> in[N];
  if (!whole) {
    EACH(in[j] = inside(j) ? gather(j) : Word<SW>{})
  } else if (t.straddle != 0) {
    EACH(in[j] = gather(j))
  } else if (Converts && t.inner_shared == SW && at % sizeof in == 0) {
    auto packed = shared<Word<sizeof in>>(at);
    memcpy(in, &packed, sizeof in);
  } else {
    EACH(in[j] = shared<Word<SW>>(at + j * t.inner_shared))
  }

  Word<DW> out[N];
  if constexpr (Converts) {
    convert<DW, SW>(out, in, t.head, t.table, [&](int j) {
      j = inside(j) ? j : max(-first, 0);
      return coef + j * t.inner_coef + repeats(j) * (t.outer_coef - i32(t.inner.n) * t.inner_coef);
    });
  } else {
    EACH(out[j] = in[j])
  }

  u64 to = run + i64(first) * DW;
  if (whole) global<Word<sizeof out>>(to) = bits_as<Word<sizeof out>>(out);
  else EACH(if (inside(j)) global<Word<DW>>(to + j * DW) = out[j])
}

template <int DW, int SW, int N, bool Converts>
INLINE void store_tile(const Tile& t, const Cursor& corner) {
  ROLLED for (u32 i = threadIdx.x; i < t.stores; i += tile_threads) {
    u32 vector = i, at = corner.src % 16 + t.origin;
    u64 run = corner.dst;
    i32 coef = corner.coef;
    if (t.stores > t.dst_vectors.n) {
      u32 rest = i;
      vector = t.dst_vectors.take(rest);
      u32 first = t.dst_rows[0].size.take(rest);
      run += first * t.dst_rows[0].global + rest * t.dst_rows[1].global;
      at += first * t.dst_rows[0].shared + rest * t.dst_rows[1].shared;
      coef += i32(first) * t.dst_rows[0].coef + i32(rest) * t.dst_rows[1].coef;
    }
    i32 first = vector * N - u32(run) / DW % N;
    if (first < i32(t.dst_length)) store_vector<DW, SW, N, Converts>(t, run, first, at, coef);
  }
}

template <int DW, int SW, int N, bool Converts>
INLINE void run_tiles(const Tile& t) {
  for (u32 tile = blockIdx.x; tile < t.head.count; tile += gridDim.x) {
    Cursor corner = {t.head.dst, t.head.src, 0};
    u32 rest = tile;
    ROLLED for (int k = 0; k < t.head.rank; k++) {
      corner.advance(t.grid[k], min(t.grid[k].size.take(rest) * t.extent[k], t.last[k]));
    }
    if (!Converts && t.head.blocks) corner.enter_block(t.table + t.head.list, rest);
    load_tile<N>(t, corner.src);
    __syncthreads();  // the tile is whole
    store_tile<DW, SW, N, Converts>(t, corner);
    __syncthreads();  // the tile is no longer read
  }
}

}  // namespace sluice
