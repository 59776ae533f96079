// Runs a grid. Blocks go one at a time, from a random start and in a random direction. So do the
// threads of a block, each as a fibre that runs from one barrier to the next.
#include <sys/mman.h>
#include <ucontext.h>

#include "device.h"
#include "state.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

extern "C" char __start_simcuda_shared[], __stop_simcuda_shared[];

namespace simcuda {
namespace {

// Jump is where a fibre resumes. Unlike swapcontext, the compiler's own jumps make no system call.
struct Jump {
  void* words[5];
};

[[noreturn]] __attribute__((noinline)) void jump(Jump& to) { __builtin_longjmp(to.words, 1); }

__attribute__((noinline)) void swap(Jump& from, Jump& to) {
  if (__builtin_setjmp(from.words) == 0) jump(to);
}

struct Fetch {
  void* to;
  const void* from;
};

struct Fibre {
  Jump resume;
  dim3 index;
  bool started, finished;
  std::vector<Fetch> fetches;
};

// Window caches a buffer that the running kernel has touched.
struct Window {
  uint64_t start, size;
  char* bytes;
};

auto fibres = new Fibre[1024]();
Fibre* running;
Jump scheduler;
const CUfunc_st* function;
void** arguments;
CUresult fault;
Window windows[4];
unsigned oldest_window;

void fibre_main() {
  for (;;) {
    function->twin->call(arguments);
    running->finished = true;
    swap(running->resume, scheduler);
  }
}

void start(Fibre& fibre) {
  constexpr size_t stack_size = 128 << 10;
  static ucontext_t entry;
  static char* stacks = static_cast<char*>(mmap(nullptr, 1024 * stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t i = &fibre - fibres;
  getcontext(&entry);
  // Staggering the tops keeps the stacks out of each other's cache sets.
  entry.uc_stack = {stacks + i * stack_size, 0, stack_size - i % 64 * 320};
  makecontext(&entry, fibre_main, 0);
  fibre.started = true;
  setcontext(&entry);
}

__attribute__((noinline)) void run(Fibre& fibre) {
  running = &fibre;
  threadIdx = fibre.index;
  if (__builtin_setjmp(scheduler.words) != 0) return;
  if (fibre.started) jump(fibre.resume);
  start(fibre);
}

// shuffled calls visit(i) for each i below count, until there is a fault.
template <class Visit>
void shuffled(uint64_t count, Visit visit) {
  uint64_t i = state.random() % count, step = state.random() % 2 ? 1 : count - 1;
  for (uint64_t left = count; left > 0 && fault == CUDA_SUCCESS; left--) {
    visit(i);
    if ((i += step) >= count) i -= count;
  }
}

dim3 unflatten(uint64_t i, dim3 size) { return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)}; }

void run_block(unsigned threads) {
  memset(__start_simcuda_shared, 1 + state.random() % 255, __stop_simcuda_shared - __start_simcuda_shared);
  for (unsigned i = 0; i < threads; i++) fibres[i].finished = false, fibres[i].fetches.clear();
  for (unsigned finished = 0; finished == 0 && fault == CUDA_SUCCESS;) {
    shuffled(threads, [&](unsigned i) { run(fibres[i]), finished += fibres[i].finished; });
    if (finished > 0 && finished < threads && fault == CUDA_SUCCESS) {
      fault = violate(CUDA_ERROR_LAUNCH_FAILED, "only some threads of %s reach a barrier", function->name.c_str());
    }
  }
}

[[noreturn]] void trap(CUresult status, const char* what, uint64_t address, size_t size) {
  fault = violate(status, "%s: %s access to %zu bytes at %#lx", function->name.c_str(), what, size, address);
  jump(scheduler);
}

}  // namespace

void* resolve(uint64_t address, size_t size, size_t alignment) {
  if ((address & (alignment - 1)) != 0) trap(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned", address, size);
  for (Window& w : windows) {
    if (address - w.start < w.size && address - w.start + size <= w.size) return w.bytes + (address - w.start);
  }
  CUdeviceptr start;
  size_t length;
  char* bytes = reach(function->context, address, size, &start, &length);
  if (!bytes) trap(CUDA_ERROR_ILLEGAL_ADDRESS, "out-of-bounds", address, size);
  windows[oldest_window++ % 4] = {start, length, bytes - (address - start)};
  return bytes;
}

void bad_shared(unsigned offset, size_t size) { trap(CUDA_ERROR_ILLEGAL_ADDRESS, "bad shared", offset, size); }

// Until it lands, the target of a fetch holds neither its old bytes nor its new ones.
void start_fetch(void* to, const void* from) {
  memset(to, 0xDB, 16);
  running->fetches.push_back({to, from});
}

void await_fetches() {
  for (Fetch f : running->fetches) memcpy(f.to, f.from, 16);
  running->fetches.clear();
}

CUresult run_grid(const CUfunc_st& f, const unsigned (&grid)[3], const unsigned (&block)[3], void** params) {
  function = &f, arguments = params, fault = CUDA_SUCCESS;
  gridDim = {grid[0], grid[1], grid[2]}, blockDim = {block[0], block[1], block[2]};
  std::fill(std::begin(windows), std::end(windows), Window{});
  unsigned threads = block[0] * block[1] * block[2];
  for (unsigned i = 0; i < threads; i++) fibres[i].index = unflatten(i, blockDim);
  shuffled(uint64_t(grid[0]) * grid[1] * grid[2], [&](uint64_t i) { blockIdx = unflatten(i, gridDim), run_block(threads); });
  if (fault != CUDA_SUCCESS) {
    for (unsigned i = 0; i < threads; i++) fibres[i].started = false;  // some stopped half way
  }
  return fault;
}

}  // namespace simcuda

void __syncthreads() { simcuda::swap(simcuda::running->resume, simcuda::scheduler); }
