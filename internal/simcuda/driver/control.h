// What a test can ask of the simulated driver. Package simcuda finds these functions by name.
#pragma once
#include <stdint.h>

enum { SIMCUDA_OUT_OF_MEMORY, SIMCUDA_FAILED_LAUNCH, SIMCUDA_STICKY, SIMCUDA_FAULTS };

typedef struct {
  int64_t device_buffers, device_bytes, pinned_buffers, pinned_bytes, streams, urgent_streams, events, modules, contexts;
  int64_t allocations, kernels, copies, memsets, last_grid;
  int64_t violations;
  char last_violation[256];
} simcuda_counts;

enum { SIMCUDA_SEED, SIMCUDA_FAIL_AFTER, SIMCUDA_FAIL_RANDOMLY, SIMCUDA_KILL, SIMCUDA_PEER_ACCESS, SIMCUDA_STALL, SIMCUDA_RESUME };

typedef int64_t simcuda_control_function(int command, int64_t a, int64_t b);
typedef void simcuda_count_function(simcuda_counts *counts, int forget_violations);
