// A walk visits a move's elements in the order of the destination, so that a
// warp's stores are adjacent. It takes any move, and is the fast way for rows of
// 16-byte elements, for fills, and for many small moves in one launch.
#pragma once
#include "convert.cuh"

namespace sluice {

constexpr int walk_threads = 256;
constexpr int walk_depth = 4;  // loads that each thread has in flight
constexpr u32 chunk_length = walk_threads * walk_depth;

// In a batch, a Move is cut off after its last axis.
struct Move {
  Head head;
  Axis axes[max_rank];
};

struct Walk {
  u64 table;
  Move move;
};

// A batch's words are a directory of (first chunk, first word) for each move and for the end, and then the moves.
struct Batch {
  u64 table;
  u64 spilled;  // where in the table the words are, or ~0 if they are here
  u32 moves, chunks;
  u32 words[1000];

  INLINE u32 word(u32 i) const { return spilled == ~0ull ? words[i] : global<u32>(table + spilled + 4ull * i); }
};

// Strand is one thread's share of a chunk. Past the end it repeats the last element, and stores nothing.
struct Strand {
  static constexpr int N = walk_depth;
  Cursor at[N];
  bool live[N];

  INLINE Strand(const Move& m, u64 table, u32 chunk) {
    u32 rest[N];
    UNROLLED for (int j = 0; j < N; j++) {
      u32 index = chunk * chunk_length + j * walk_threads + threadIdx.x;
      live[j] = index < m.head.count;
      rest[j] = min(index, m.head.count - 1);
      at[j] = {m.head.dst, m.head.src, 0};
    }
    ROLLED for (int k = 0; k < m.head.rank; k++) {
      Axis axis = m.axes[k];
      EACH(at[j].advance(axis, axis.size.take(rest[j])))
    }
    if (m.head.blocks) EACH(at[j].enter_block(table + m.head.list, rest[j]))
  }

  template <int W, class T>
  INLINE void load(T (&values)[N]) const {
    EACH(values[j] = global<Word<W>>(at[j].src))
  }

  template <int W, class T>
  INLINE void store(const T (&values)[N]) const {
    EACH(if (live[j]) global<Word<W>>(at[j].dst) = Word<W>(values[j]))
  }

  INLINE void run_wide(const Head& h) const {
    Word<16> values[N];
    if (h.mode == write_pattern) EACH(values[j] = bits_as<Word<16>>(h.value))
    else load<16>(values);
    store<16>(values);
  }

  INLINE void run_narrow(const Head& h, u64 table) const {
    u64 values[N];
    if (h.mode == write_pattern) EACH(values[j] = h.value[0])
    else if (h.src_width == 8) load<8>(values);
    else if (h.src_width == 4) load<4>(values);
    else if (h.src_width == 2) load<2>(values);
    else load<1>(values);
    if (h.mode == convert_values) {
      u64 out[N];
      convert<any, any>(out, values, h, table, [&](int j) { return at[j].coef; });
      EACH(values[j] = out[j])
    }
    if (h.dst_width == 8) store<8>(values);
    else if (h.dst_width == 4) store<4>(values);
    else if (h.dst_width == 2) store<2>(values);
    else store<1>(values);
  }
};

INLINE void run_chunk(const Move& m, u64 table, u32 chunk) {
  Strand strand(m, table, chunk);
  if (m.head.dst_width == 16) strand.run_wide(m.head);
  else strand.run_narrow(m.head, table);
}

INLINE void run_walk(const Walk& w) {
  for (u32 chunk = blockIdx.x; chunk < (w.move.head.count + chunk_length - 1) / chunk_length; chunk += gridDim.x) {
    run_chunk(w.move, w.table, chunk);
  }
}

__shared__ union {
  Move move;
  u32 words[sizeof(Move) / 4];
} current;

INLINE void run_batch(const Batch& b) {
  static_assert(sizeof(Move) / 4 <= walk_threads);
  for (u32 chunk = blockIdx.x; chunk < b.chunks; chunk += gridDim.x) {
    u32 low = 0;
    for (u32 high = b.moves; high - low > 1;) {
      u32 middle = (low + high) / 2;
      if (b.word(2 * middle) <= chunk) low = middle;
      else high = middle;
    }
    u32 word = b.word(2 * low + 1) + threadIdx.x;
    if (word < b.word(2 * low + 3)) current.words[threadIdx.x] = b.word(word);
    __syncthreads();  // the move is whole
    run_chunk(current.move, b.table, chunk - b.word(2 * low));
    __syncthreads();  // the move is no longer read
  }
}

}  // namespace sluice
