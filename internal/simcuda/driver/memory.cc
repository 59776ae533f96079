// Memory, copies and memsets.
#include <sys/mman.h>

#include <cstring>

#include "state.h"

namespace simcuda {

// Device addresses lie above those of any process, so the host faults if it touches one.
// None is used twice, so a use after free always finds nothing.
static CUdeviceptr next_address = 1ull << 48;
static constexpr size_t capacity = 16ull << 30;

char* reach(CUcontext context, CUdeviceptr address, size_t size, CUdeviceptr* start, size_t* length) {
  auto found = state.buffers.upper_bound(address);
  if (found == state.buffers.begin()) return nullptr;
  auto& [base, buffer] = *--found;
  if (size > buffer.size || address - base > buffer.size - size) return nullptr;
  if (!buffer.pinned && buffer.context != context && !context->reaches_peer) return nullptr;
  if (start) *start = base, *length = buffer.size;
  return buffer.bytes + (address - base);
}

// spoil fills new memory with garbage. It leaves the middle of a huge buffer untouched, so that a test can use one sparsely.
static void spoil(char* bytes, size_t size) {
  constexpr size_t edge = 64 << 20;
  int garbage = 1 + state.random() % 255;
  memset(bytes, garbage, std::min(size, edge));
  if (size > edge) memset(bytes + size - edge, garbage, edge);
}

static CUresult allocate(CUdeviceptr* address, size_t size, bool pinned) {
  auto& counts = state.counts;
  REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
  counts.allocations++;
  if (injected(SIMCUDA_OUT_OF_MEMORY) || size > capacity - counts.device_bytes - counts.pinned_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  auto bytes = static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (bytes == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  spoil(bytes, size);
  *address = pinned ? CUdeviceptr(bytes) : next_address;
  if (!pinned) next_address += (size + 4096) / 256 * 256;
  state.buffers[*address] = {current(), bytes, size, pinned};
  (pinned ? counts.pinned_buffers : counts.device_buffers)++;
  (pinned ? counts.pinned_bytes : counts.device_bytes) += size;
  return CUDA_SUCCESS;
}

void release(CUdeviceptr address) {
  Buffer buffer = state.buffers.extract(address).mapped();
  munmap(buffer.bytes, buffer.size);
  (buffer.pinned ? state.counts.pinned_buffers : state.counts.device_buffers)--;
  (buffer.pinned ? state.counts.pinned_bytes : state.counts.device_bytes) -= buffer.size;
}

// A real driver may wait for the GPU first. This one does not, so work in flight then faults.
static CUresult free_buffer(CUdeviceptr address, bool pinned) {
  auto found = state.buffers.find(address);
  REQUIRE(found != state.buffers.end() && found->second.pinned == pinned, CUDA_ERROR_INVALID_VALUE);
  release(address);
  return CUDA_SUCCESS;
}

struct Rows {
  CUdeviceptr start;
  size_t pitch, width, height;

  size_t span() const { return (height - 1) * pitch + width; }
  bool pitch_fits() const { return height == 1 || (pitch >= width && pitch <= max_pitch); }
  char* in(CUcontext context) const { return reach(context, start, span()); }
};

static CUresult freed(const char* what) { return violate(CUDA_ERROR_ILLEGAL_ADDRESS, "a %s ran after its memory was freed", what); }

// A real driver also copies pageable memory, but then blocks or stages as it sees fit.
static CUresult copy(Rows to, Rows from, CUstream stream) {
  CUcontext context = current();
  TRY(check_stream("a copy", stream));
  REQUIRE(to.width > 0 && to.height > 0 && to.pitch_fits() && from.pitch_fits(), CUDA_ERROR_INVALID_VALUE);
  REQUIRE(to.in(context) && from.in(context), CUDA_ERROR_INVALID_VALUE);
  REQUIRE(to.height > 1 || to.start + to.width <= from.start || from.start + to.width <= to.start, CUDA_ERROR_INVALID_VALUE);
  return submit(stream, state.counts.copies, [=] {
    char *dst = to.in(context), *src = from.in(context);
    if (!dst || !src) return freed("copy");
    for (size_t row = 0; row < to.height; row++) memcpy(dst + row * to.pitch, src + row * from.pitch, to.width);
    return CUDA_SUCCESS;
  });
}

template <class T>
static CUresult set(CUdeviceptr start, size_t pitch, T value, size_t count, size_t height, CUstream stream) {
  ENTER;
  CUcontext context = current();
  Rows to = {start, pitch, count * sizeof(T), height};
  TRY(check_stream("a memset", stream));
  REQUIRE(count > 0 && height > 0 && to.pitch_fits() && (start | pitch) % sizeof(T) == 0 && to.in(context), CUDA_ERROR_INVALID_VALUE);
  return submit(stream, state.counts.memsets, [=] {
    char* dst = to.in(context);
    if (!dst) return freed("memset");
    for (size_t row = 0; row < height; row++) std::fill_n(reinterpret_cast<T*>(dst + row * pitch), count, value);
    return CUDA_SUCCESS;
  });
}

static bool is_pinned(CUdeviceptr address) { return std::prev(state.buffers.upper_bound(address))->second.pinned; }

}  // namespace simcuda

using namespace simcuda;

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  ENTER;
  return allocate(address, size, false);
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  ENTER;
  REQUIRE(flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP), CUDA_ERROR_NOT_SUPPORTED);
  return allocate(reinterpret_cast<CUdeviceptr*>(pointer), size, true);
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER;
  return free_buffer(address, false);
}

CUresult cuMemFreeHost(void* pointer) {
  ENTER;
  return free_buffer(CUdeviceptr(pointer), true);
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  ENTER;
  REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CUDA_ERROR_NOT_SUPPORTED);
  if (!reach(current(), address, 1)) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<CUdeviceptr*>(value) = address;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  ENTER;
  return copy({to, 0, size, 1}, {from, 0, size, 1}, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) { return cuMemcpyAsync(to, from, size, stream); }

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* c, CUstream stream) {
  ENTER;
  REQUIRE(c->dstMemoryType == CU_MEMORYTYPE_UNIFIED && c->srcMemoryType == CU_MEMORYTYPE_UNIFIED, CUDA_ERROR_NOT_SUPPORTED);
  REQUIRE((c->dstXInBytes | c->dstY | c->srcXInBytes | c->srcY) == 0, CUDA_ERROR_NOT_SUPPORTED);
  REQUIRE(reach(current(), c->dstDevice, 1) && reach(current(), c->srcDevice, 1), CUDA_ERROR_INVALID_VALUE);
  // Within a device the call "may fail for pitches not computed by cuMemAllocPitch".
  REQUIRE(is_pinned(c->dstDevice) || is_pinned(c->srcDevice), CUDA_ERROR_INVALID_VALUE);
  return copy({c->dstDevice, c->dstPitch, c->WidthInBytes, c->Height}, {c->srcDevice, c->srcPitch, c->WidthInBytes, c->Height}, stream);
}

#define MEMSETS(bits, T)                                                                                                     \
  CUresult cuMemsetD##bits##Async(CUdeviceptr to, T value, size_t count, CUstream stream) {                                  \
    return set(to, 0, value, count, 1, stream);                                                                              \
  }                                                                                                                          \
  CUresult cuMemsetD2D##bits##Async(CUdeviceptr to, size_t pitch, T value, size_t count, size_t height, CUstream stream) {   \
    return set(to, pitch, value, count, height, stream);                                                                     \
  }

MEMSETS(8, unsigned char)
MEMSETS(16, unsigned short)
MEMSETS(32, unsigned)
