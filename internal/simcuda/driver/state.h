// The state of the simulated driver, a test double for libcuda.so.1. One lock guards all of it.
//
// Where cuda.h leaves the driver a choice, the simulator makes the one that is
// worst for its caller. A misuse that a real driver might let pass is a violation:
// it is printed and counted, and the call fails.
#pragma once
#include <cuda.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "control.h"

struct CUctx_st {
  int references = 0;
  CUresult sticky = CUDA_SUCCESS;
  bool reaches_peer = false;
};

namespace simcuda {

// Mark is a point in a stream: it is reached when that many steps have run.
struct Mark {
  std::shared_ptr<CUstream_st> stream;
  uint64_t steps = 0;
  bool reached() const;
};

struct Step {
  Mark after;
  int64_t stall = 0;  // waits until the test resumes this number
  std::function<CUresult()> work;
};

struct Buffer {
  CUcontext context;
  char* bytes;  // what backs it; for pinned memory, also its address
  size_t size;
  bool pinned;
};

// Twin is a kernel compiled for the host.
struct Twin {
  std::vector<size_t> sizes;
  std::function<void(void**)> call;
};

struct Trigger {
  int64_t after = -1, one_in = 0;
};

}  // namespace simcuda

struct CUstream_st {
  CUcontext context;
  bool urgent;
  std::deque<simcuda::Step> queue;
  uint64_t done = 0;
};

struct CUevent_st {
  CUcontext context;
  unsigned flags;
  simcuda::Mark mark;
};

struct CUfunc_st {
  CUcontext context;
  std::string name;
  const simcuda::Twin* twin;
  int max_threads = 1024, max_shared = 48 << 10;
};

struct CUmod_st {
  CUcontext context;
  std::map<std::string, CUfunc_st> functions;
};

namespace simcuda {

constexpr int device_count = 2;
constexpr int max_pitch = INT32_MAX;

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  bool initialized = false, peer_access = true;
  std::mt19937_64 random;
  CUctx_st contexts[device_count];
  std::map<CUdeviceptr, Buffer> buffers;
  std::map<CUstream, std::shared_ptr<CUstream_st>> streams;
  std::vector<std::shared_ptr<CUstream_st>> busy;  // those with a queue, destroyed ones included
  std::map<CUevent, std::unique_ptr<CUevent_st>> events;
  std::map<CUmodule, std::unique_ptr<CUmod_st>> modules;
  std::set<CUfunction> functions;
  std::set<int64_t> stalls;
  Trigger triggers[SIMCUDA_FAULTS];
  simcuda_counts counts = {};
};

// It is never destroyed, since threads may call the driver while the process exits.
extern State& state;
using Lock = std::unique_lock<std::mutex>;

// context.cc
CUcontext current();
CUresult usable(const char* call);
CUresult violate(CUresult status, const char* format, ...) __attribute__((format(printf, 2, 3)));
void kill(CUcontext context, CUresult status);
bool injected(int fault);

// memory.cc
char* reach(CUcontext context, CUdeviceptr address, size_t size, CUdeviceptr* start = nullptr, size_t* length = nullptr);
void release(CUdeviceptr address);

// stream.cc
CUresult check_stream(const char* call, CUstream stream);
CUresult submit(CUstream stream, int64_t& count, std::function<CUresult()> work);
void enqueue(CUstream stream, Step step);

// kernels.cc and grid.cc
const Twin* find_twin(const std::string& name);
CUresult run_grid(const CUfunc_st& function, const unsigned (&grid)[3], const unsigned (&block)[3], void** params);

}  // namespace simcuda

#define TRY(expression) \
  if (CUresult failure = (expression); failure != CUDA_SUCCESS) return failure

// ENTER starts a call that needs a current context that is alive.
#define ENTER                               \
  simcuda::Lock lock(simcuda::state.mutex); \
  TRY(simcuda::usable(__func__))

#define REQUIRE(condition, status) \
  if (!(condition)) return simcuda::violate(status, "%s needs %s", __func__, #condition)
