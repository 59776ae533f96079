// Devices, primary contexts, errors and the controls of a test.
#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "state.h"

namespace simcuda {

State& state = *new State;

static constexpr int max_depth = 16;
static thread_local CUcontext stack[max_depth];
static thread_local int depth;

CUcontext current() { return depth == 0 ? nullptr : stack[depth - 1]; }

CUresult violate(CUresult status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(state.counts.last_violation, sizeof state.counts.last_violation, format, arguments);
  va_end(arguments);
  state.counts.violations++;
  fprintf(stderr, "simulated CUDA driver: %s\n", state.counts.last_violation);
  return status;
}

CUresult usable(const char* call) {
  if (!current()) return violate(CUDA_ERROR_INVALID_CONTEXT, "%s on a thread with no current context", call);
  if (current()->references == 0) return violate(CUDA_ERROR_CONTEXT_IS_DESTROYED, "%s in a released context", call);
  return current()->sticky;
}

static void drop_work(CUcontext context) {
  for (auto& stream : state.busy) {
    if (stream->context != context) continue;
    stream->done += stream->queue.size();
    stream->queue.clear();
  }
  state.busy.erase(std::remove_if(state.busy.begin(), state.busy.end(), [](auto& s) { return s->queue.empty(); }), state.busy.end());
  state.changed.notify_all();
}

void kill(CUcontext context, CUresult status) {
  if (context->sticky == CUDA_SUCCESS) context->sticky = status;
  drop_work(context);
}

bool injected(int fault) {
  Trigger& t = state.triggers[fault];
  return (t.after >= 0 && t.after-- == 0) || (t.one_in > 0 && state.random() % t.one_in == 0);
}

// sweep removes a context's objects from a map, and returns how many there were.
template <class Map>
static int sweep(Map& objects, CUcontext context) {
  int count = 0;
  for (auto i = objects.begin(); i != objects.end();) {
    if (i->second->context == context) i = objects.erase(i), count++;
    else ++i;
  }
  return count;
}

// destroy frees what is left in a context. Only a dead one has an excuse for leaving anything.
static void destroy(CUcontext context) {
  drop_work(context);
  int buffers = 0;
  for (auto i = state.buffers.begin(); i != state.buffers.end();) {
    auto [address, buffer] = *i++;
    if (buffer.context == context) release(address), buffers++;
  }
  for (auto i = state.functions.begin(); i != state.functions.end();) i = (*i)->context == context ? state.functions.erase(i) : std::next(i);
  int streams = sweep(state.streams, context), events = sweep(state.events, context), modules = sweep(state.modules, context);
  if (context->sticky == CUDA_SUCCESS && buffers + streams + events + modules > 0) {
    violate(CUDA_SUCCESS, "a context was released with a leak of %d buffers, %d streams, %d events and %d modules", buffers, streams, events, modules);
  }
  *context = {};
  for (auto& other : state.contexts) other.reaches_peer = false;
}

static bool is_device(CUdevice device) { return state.initialized && device >= 0 && device < device_count; }
static bool is_context(CUcontext c) { return c >= state.contexts && c < state.contexts + device_count && c->references > 0; }

}  // namespace simcuda

using namespace simcuda;

CUresult cuInit(unsigned flags) {
  Lock lock(state.mutex);
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
  if (state.initialized) return CUDA_SUCCESS;
  const char* seed = getenv("SIMCUDA_SEED");
  state.random.seed(seed ? strtoull(seed, nullptr, 10) : 1);
  state.initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return *version = 12000, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = device_count, CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return is_device(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  snprintf(name, size, "simulated CUDA driver, not hardware");
  return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  Lock lock(state.mutex);
  REQUIRE(is_device(device), CUDA_ERROR_INVALID_DEVICE);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 8, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: return *value = 1, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH: return *value = max_pitch, CUDA_SUCCESS;
    // The two differ, so that small tests meet both full-sized tiles and small ones.
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = device == 0 ? 1 : 132, CUDA_SUCCESS;
    default: return violate(CUDA_ERROR_NOT_SUPPORTED, "device attribute %d is not simulated", attribute);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  Lock lock(state.mutex);
  REQUIRE(is_device(device), CUDA_ERROR_INVALID_DEVICE);
  *context = &state.contexts[device];
  (*context)->references++;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  Lock lock(state.mutex);
  REQUIRE(is_device(device) && state.contexts[device].references > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--state.contexts[device].references == 0) destroy(&state.contexts[device]);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  Lock lock(state.mutex);
  REQUIRE(is_context(context) && depth < max_depth, CUDA_ERROR_INVALID_CONTEXT);
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  Lock lock(state.mutex);
  REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (context) *context = current();
  depth--;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  depth -= depth > 0;
  return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current(), CUDA_SUCCESS; }

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  ENTER;
  *least = 0, *greatest = -5;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  Lock lock(state.mutex);
  REQUIRE(is_device(device) && is_device(peer), CUDA_ERROR_INVALID_DEVICE);
  *can = state.peer_access && device != peer;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  ENTER;
  REQUIRE(is_context(peer) && peer != current(), CUDA_ERROR_INVALID_CONTEXT);
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
  if (!state.peer_access) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  if (current()->reaches_peer) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  current()->reaches_peer = true;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) { return *text = "from the simulated driver", CUDA_SUCCESS; }

extern "C" simcuda_control_function simcuda_control;
extern "C" simcuda_count_function simcuda_count;

int64_t simcuda_control(int command, int64_t a, int64_t b) {
  static int64_t stalls;
  Lock lock(state.mutex);
  switch (command) {
    case SIMCUDA_SEED: state.random.seed(a); break;
    case SIMCUDA_FAIL_AFTER: state.triggers[a].after = b; break;
    case SIMCUDA_FAIL_RANDOMLY: state.triggers[a].one_in = b; break;
    case SIMCUDA_PEER_ACCESS: state.peer_access = a; break;
    case SIMCUDA_KILL:
      if (is_device(a) && state.contexts[a].references > 0) kill(&state.contexts[a], CUDA_ERROR_LAUNCH_FAILED);
      break;
    case SIMCUDA_STALL:
      if (usable("Stall") != CUDA_SUCCESS || check_stream("Stall", CUstream(a)) != CUDA_SUCCESS) break;
      state.stalls.insert(++stalls);
      enqueue(CUstream(a), {{}, stalls, nullptr});
      return stalls;
    case SIMCUDA_RESUME:
      state.stalls.erase(a);
      state.changed.notify_all();
      break;
  }
  return 0;
}

void simcuda_count(simcuda_counts* counts, int forget_violations) {
  Lock lock(state.mutex);
  *counts = state.counts;
  counts->streams = state.streams.size(), counts->events = state.events.size(), counts->modules = state.modules.size();
  for (auto& [handle, stream] : state.streams) counts->urgent_streams += stream->urgent;
  for (auto& context : state.contexts) counts->contexts += context.references;
  if (forget_violations) state.counts.violations = 0;
}

extern "C" int simcuda_unsupported(const char* name) {
  Lock lock(state.mutex);
  return violate(CUDA_ERROR_NOT_SUPPORTED, "%s is not simulated", name);
}
