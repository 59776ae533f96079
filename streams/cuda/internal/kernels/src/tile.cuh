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

// Start is where a thread begins on one side of a tile.
struct Start {
  u32 vector, row;  // within its run, and on the first Row
  u64 global;       // of the run
  u32 shared;
  i32 coef;
};

// Sweep shares out the vectors of one side. Finding a start takes divisions, so from each a thread
// goes on by constant steps, either along its run or down the first Row.
struct Sweep {
  Row rows[3];      // the size of the first counts only the rows that have starts
  Divisor vectors;  // of a run that are starts
  u32 starts, row_count;
  u32 along_run;
  i32 step;  // in rows, or along a run in bytes of the source or elements of the destination
  i32 shared_step, coef_step, unused;
  i64 global_step;

  INLINE Start start(u32 i, u64 global, u32 shared, i32 coef) const {
    u32 vector = vectors.take(i), row = rows[0].size.take(i), second = rows[1].size.take(i);
    return {vector, row, global + row * rows[0].global + second * rows[1].global + i * rows[2].global,
            shared + row * rows[0].shared + second * rows[1].shared + i * rows[2].shared,
            coef + i32(row) * rows[0].coef + i32(second) * rows[1].coef + i32(i) * rows[2].coef};
  }

  // left returns how far there is to go from a start, in the units of step, given what is left of its run.
  INLINE i32 left(const Start& s, i32 of_run) const { return along_run || of_run <= 0 ? of_run : row_count - s.row; }
};

struct Tile {
  u64 table;
  Head head;           // its src is the lowest byte of the first source run
  u64 lowest, beyond;  // the bounds of the source's memory if a vector can cross them, and otherwise 0
  Axis grid[max_rank];
  u32 extent[max_rank], last[max_rank];  // of the box on each axis, and where the last box starts
  Sweep loads, stores;
  u32 src_bytes, dst_length;  // of a run
  u32 origin;                 // of the box's first element, from the lowest byte of its run
  // Extra bytes after each vector's worth of rows, if the destination's first axis is the source's first Row.
  // They spread the lanes that gather down a column over the banks.
  u32 skew;
  // A destination run is the first axis, `inner`, repeated along the second, `outer`.
  Divisor inner;
  i32 inner_shared, outer_shared, inner_coef, outer_coef;
  u32 straddle;  // 2^20 / inner.n rounded up if a vector can span repeats, and otherwise 0
};

INLINE void fetch_within(const Tile& t, u32 to, u64 from) {
  if (from >= t.lowest && from + 16 <= t.beyond) return fetch(shared<Word<16>>(to), from);
  ROLLED for (u32 k = 0; k < 16; k++) {
    if (from + k >= t.lowest && from + k < t.beyond) shared<u8>(to + k) = global<u8>(from + k);
  }
}

template <int N>
INLINE void load_tile(const Tile& t, u64 src) {
  const Sweep& sweep = t.loads;
  ROLLED for (u32 i = threadIdx.x; i < sweep.starts; i += tile_threads) {
    Start s = sweep.start(i, src, src % 16, 0);
    u64 from = (s.global & ~15ull) + 16 * s.vector;
    u32 to = (s.shared & ~15u) + 16 * s.vector + s.row / N * t.skew;
    i32 left = sweep.left(s, s.shared % 16 + t.src_bytes - 16 * s.vector);
    auto step = [&] { left -= sweep.step, from += sweep.global_step, to += sweep.shared_step; };
    if (t.beyond == 0) {
      ROLLED for (; left > 0; step()) fetch(shared<Word<16>>(to), from);
    } else {
      ROLLED for (; left > 0; step()) fetch_within(t, to, from);
    }
  }
  await_fetches();
}

// Spot is a vector of the destination.
struct Spot {
  i32 first;  // its first element's position in the run, which is negative if the run starts within it
  i32 inner;  // and on the first axis
  u64 global;
  u32 shared;
  i32 coef;
};

template <int DW, int SW, int N, bool Converts>
INLINE void store_vector(const Tile& t, const Spot& s) {
  auto repeats = [&](int j) { return i32(u32(s.inner + j) * t.straddle >> 20); };
  auto inside = [&](int j) { return u32(s.first + j) < t.dst_length; };
  auto gather = [&](int j) {
    return shared<Word<SW>>(s.shared + j * t.inner_shared + repeats(j) * (t.outer_shared - i32(t.inner.n) * t.inner_shared));
  };
  // An element outside the run stands in for the nearest one inside.
  auto nearest = [&](int j) { return min(max(j, -s.first), i32(t.dst_length) - 1 - s.first); };
  bool whole = s.first >= 0 && inside(N - 1);

  Lane<SW> in[N];
  if (!whole) {
    EACH(in[j] = gather(nearest(j)))
  } else if (t.straddle != 0) {
    EACH(in[j] = gather(j))
  } else if (Converts && t.inner_shared == SW && s.shared % (N * SW) == 0) {
    unpack<SW>(in, shared<Word<N * SW>>(s.shared));
  } else {
    EACH(in[j] = shared<Word<SW>>(s.shared + j * t.inner_shared))
  }

  Lane<DW> out[N];
  if constexpr (Converts) {
    convert<DW, SW>(out, in, t.head, t.table, [&](int j) {
      return s.coef + nearest(j) * t.inner_coef + repeats(nearest(j)) * (t.outer_coef - i32(t.inner.n) * t.inner_coef);
    });
  } else {
    EACH(out[j] = in[j])
  }

  if (whole) store_whole(s.global, pack<DW>(out));
  else EACH(if (inside(j)) global<Word<DW>>(s.global + j * DW) = out[j])
}

template <int DW, int SW, int N, bool Converts>
INLINE void store_tile(const Tile& t, const Cursor& corner) {
  const Sweep& sweep = t.stores;
  ROLLED for (u32 i = threadIdx.x; i < sweep.starts; i += tile_threads) {
    Start s = sweep.start(i, corner.dst, corner.src % 16 + t.origin, corner.coef);
    i32 first = s.vector * N - u32(s.global) / DW % N;
    i32 outer = t.inner.divide(max(first, 0)), inner = first - outer * i32(t.inner.n);
    Spot spot = {first, inner, s.global + i64(first) * DW,
                 s.shared + inner * t.inner_shared + u32(inner) / N * t.skew + outer * t.outer_shared,
                 s.coef + inner * t.inner_coef + outer * t.outer_coef};
    ROLLED for (i32 left = sweep.left(s, t.dst_length - first); left > 0; left -= sweep.step) {
      store_vector<DW, SW, N, Converts>(t, spot);
      spot.first += sweep.along_run * sweep.step;
      spot.global += sweep.global_step, spot.shared += sweep.shared_step, spot.coef += sweep.coef_step;
    }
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
