// Streams and events. Work runs late: mostly when a thread waits for it, on that
// thread, and in a random order that only stream order and events constrain.
#include <algorithm>

#include "state.h"

namespace simcuda {

bool Mark::reached() const { return !stream || stream->done >= steps; }

static Mark end_of(CUstream stream) { return {state.streams[stream], stream->done + stream->queue.size()}; }

static bool can_step(const CUstream_st& stream) {
  return !stream.queue.empty() && stream.queue.front().after.reached() && !state.stalls.count(stream.queue.front().stall);
}

static void step(std::shared_ptr<CUstream_st> stream) {
  Step next = std::move(stream->queue.front());
  stream->queue.pop_front();
  stream->done++;
  if (stream->queue.empty()) state.busy.erase(std::find(state.busy.begin(), state.busy.end(), stream));
  CUresult status = !next.work ? CUDA_SUCCESS : injected(SIMCUDA_STICKY) ? CUDA_ERROR_LAUNCH_FAILED : next.work();
  if (status != CUDA_SUCCESS) kill(stream->context, status);
  state.changed.notify_all();
}

// step_any runs one step of a random stream, and reports whether there was one.
static bool step_any() {
  size_t count = state.busy.size(), start = state.random();
  for (size_t i = 0; i < count; i++) {
    if (auto& stream = state.busy[(start % count + i) % count]; can_step(*stream)) return step(stream), true;
  }
  return false;
}

// run_until runs work until a mark is reached. Half of the time it runs no other stream while its own can go on.
static CUresult run_until(Lock& lock, Mark mark) {
  bool selfish = state.random() % 2;
  while (!mark.reached()) {
    if (selfish && can_step(*mark.stream)) step(mark.stream);
    else if (!step_any()) state.changed.wait(lock);
  }
  return current()->sticky;
}

CUresult check_stream(const char* call, CUstream stream) {
  if (!state.streams.count(stream)) return violate(CUDA_ERROR_INVALID_HANDLE, "%s on the default stream or a destroyed one", call);
  if (stream->context != current()) return violate(CUDA_ERROR_INVALID_HANDLE, "%s on a stream of another context", call);
  return CUDA_SUCCESS;
}

void enqueue(CUstream stream, Step next) {
  if (stream->queue.empty()) state.busy.push_back(state.streams[stream]);
  stream->queue.push_back(std::move(next));
  // Some work starts early too, which exposes a host that writes its input after the call.
  while (state.random() % 8 == 0 && step_any()) continue;
}

CUresult submit(CUstream stream, int64_t& count, std::function<CUresult()> work) {
  if (injected(SIMCUDA_FAILED_LAUNCH)) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  count++;
  enqueue(stream, {{}, 0, std::move(work)});
  return CUDA_SUCCESS;
}

}  // namespace simcuda

using namespace simcuda;

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  ENTER;
  REQUIRE(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_NOT_SUPPORTED);
  state.counts.allocations++;
  auto stream = std::make_shared<CUstream_st>();
  stream->context = current(), stream->urgent = priority < 0;
  state.streams[*handle = stream.get()] = stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER;
  TRY(check_stream(__func__, stream));
  state.streams.erase(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  TRY(check_stream(__func__, stream));
  return run_until(lock, end_of(stream));
}

// The stream waits for the record that the event has now, whatever happens to the event later.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER;
  TRY(check_stream(__func__, stream));
  REQUIRE(state.events.count(event) && flags == 0, CUDA_ERROR_INVALID_HANDLE);
  REQUIRE(event->mark.stream, CUDA_ERROR_INVALID_HANDLE);  // a real driver silently waits for nothing
  enqueue(stream, {event->mark, 0, nullptr});
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  ENTER;
  state.counts.allocations++;
  if (injected(SIMCUDA_OUT_OF_MEMORY)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = new CUevent_st{current(), flags, {}};
  state.events[*handle].reset(*handle);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER;
  REQUIRE(state.events.erase(event), CUDA_ERROR_INVALID_HANDLE);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER;
  TRY(check_stream(__func__, stream));
  REQUIRE(state.events.count(event) && event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
  event->mark = end_of(stream);
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER;
  REQUIRE(state.events.count(event) && event->context == current() && event->mark.stream, CUDA_ERROR_INVALID_HANDLE);
  REQUIRE(event->flags & CU_EVENT_BLOCKING_SYNC, CUDA_ERROR_NOT_SUPPORTED);  // a real driver spins
  return run_until(lock, event->mark);
}

// The answer is one microsecond for each step between the two, and measures nothing.
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  ENTER;
  for (CUevent event : {start, end}) {
    REQUIRE(state.events.count(event) && event->mark.stream && !(event->flags & CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_HANDLE);
    if (!event->mark.reached()) return CUDA_ERROR_NOT_READY;
  }
  *milliseconds = 0.001f * int64_t(end->mark.steps - start->mark.steps);
  return CUDA_SUCCESS;
}

// CUDA 13 renames the function, and programs built with either header load this library.
#undef cuEventElapsedTime
#if CUDA_VERSION >= 13000
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) { return cuEventElapsedTime_v2(milliseconds, start, end); }
#else
extern "C" CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) { return cuEventElapsedTime(milliseconds, start, end); }
#endif
