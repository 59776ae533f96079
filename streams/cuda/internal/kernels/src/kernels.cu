// The entry points. Each takes one struct, and covers its work with a grid of any size.
#include "tile.cuh"
#include "walk.cuh"

#define ENTRY(name, threads, resident, Params) \
  extern "C" __global__ void __launch_bounds__(sluice::threads, resident) name(const __grid_constant__ sluice::Params p)

ENTRY(walk, walk_threads, 4, Walk) { sluice::run_walk(p); }
ENTRY(batch, walk_threads, 4, Batch) { sluice::run_batch(p); }

// tile_WxN stores vectors of N elements of W bytes.
#define TILE(W, N) \
  ENTRY(tile_##W##x##N, tile_threads, 10, Tile) { sluice::run_tiles<W, W, N, false>(p); }

TILE(1, 16) TILE(1, 8) TILE(2, 8) TILE(4, 4) TILE(8, 2) TILE(16, 1)

// cast_StoD converts from S to D bytes. The wider side moves 16 at a time, up to 8 elements.
// Rounding to 8-bit floats takes the most arithmetic for each byte, so cast_2to1 spreads its overhead over 16.
#define CAST(S, D, N) \
  ENTRY(cast_##S##to##D, tile_threads, 10, Tile) { sluice::run_tiles<D, S, N, true>(p); }

CAST(1, 1, 8) CAST(1, 2, 8) CAST(1, 4, 4) CAST(1, 8, 2)
CAST(2, 1, 16) CAST(2, 2, 8) CAST(2, 4, 4) CAST(2, 8, 2)
CAST(4, 1, 4) CAST(4, 2, 4) CAST(4, 4, 4) CAST(4, 8, 2)
CAST(8, 1, 2) CAST(8, 2, 2) CAST(8, 4, 2) CAST(8, 8, 2)
