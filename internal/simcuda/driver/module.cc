// Modules and launches. PTX is not executed: each entry is bound, by name, to
// the same CUDA source compiled for the host.
#include <cstdio>
#include <cstring>

#include "state.h"

namespace simcuda {

// parameter_sizes reads declarations as NVRTC prints them, up to the closing parenthesis.
static std::vector<size_t> parameter_sizes(const std::string& list) {
  std::vector<size_t> sizes;
  for (size_t at = list.find(".param"); at != list.npos; at = list.find(".param", at + 1)) {
    size_t size = 0;
    if (sscanf(&list[at], ".param .align %*d .b8 %*[^[][%zu]", &size) != 1 && sscanf(&list[at], ".param .%*[busf]%zu", &size) == 1) size /= 8;
    sizes.push_back(size);
  }
  return sizes;
}

// bind fills a module, or returns why it cannot.
static std::string bind(CUmod_st& module, const std::string& ptx) {
  int major = 0, minor = 0, target = 0;
  size_t at = ptx.find(".version");
  if (at == ptx.npos || sscanf(&ptx[at], ".version %d.%d .target sm_%d", &major, &minor, &target) != 3) return "no .version and .target";
  if (major * 10 + minor > 80 || target > 80) return "the PTX is too new for CUDA 12.0 on sm_80";
  while ((at = ptx.find(".entry ", at)) != ptx.npos) {
    size_t open = ptx.find('(', at), body = ptx.find('{', at);
    if (body == ptx.npos || open > body) return "an entry has no parameter list or no body";
    std::string name = ptx.substr(at + 7, open - at - 7), header = ptx.substr(open, body - open);
    CUfunc_st function = {module.context, name, find_twin(name)};
    if (!function.twin) return "the simulated driver was not built with a kernel " + name;
    if (parameter_sizes(header) != function.twin->sizes) return "the PTX of " + name + " is stale";
    if (size_t limit = header.find(".maxntid"); limit != header.npos) sscanf(&header[limit], ".maxntid %d", &function.max_threads);
    module.functions[name] = function;
    at = body;
  }
  return "";
}

}  // namespace simcuda

using namespace simcuda;

CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned count, CUjit_option* options, void** values) {
  ENTER;
  bool logs = count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER && options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
  REQUIRE(logs || count == 0, CUDA_ERROR_NOT_SUPPORTED);
  auto module = std::make_unique<CUmod_st>();
  module->context = current();
  if (std::string reason = bind(*module, static_cast<const char*>(image)); !reason.empty()) {
    if (logs) snprintf(static_cast<char*>(values[0]), size_t(values[1]), "%s", reason.c_str());
    return CUDA_ERROR_INVALID_PTX;
  }
  for (auto& [name, function] : module->functions) state.functions.insert(&function);
  *handle = module.get();
  state.modules[*handle] = std::move(module);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* handle, const void* image) { return cuModuleLoadDataEx(handle, image, 0, nullptr, nullptr); }

CUresult cuModuleUnload(CUmodule module) {
  ENTER;
  REQUIRE(state.modules.count(module) && module->context == current(), CUDA_ERROR_INVALID_HANDLE);
  for (auto& [name, function] : module->functions) state.functions.erase(&function);
  state.modules.erase(module);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER;
  REQUIRE(state.modules.count(module), CUDA_ERROR_INVALID_HANDLE);
  if (!module->functions.count(name)) return CUDA_ERROR_NOT_FOUND;
  *function = &module->functions[name];
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction f) {
  ENTER;
  REQUIRE(state.functions.count(f), CUDA_ERROR_INVALID_HANDLE);
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = f->max_threads, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return *value = f->max_shared, CUDA_SUCCESS;
    default: return violate(CUDA_ERROR_NOT_SUPPORTED, "function attribute %d is not simulated", attribute);
  }
}

CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute attribute, int value) {
  ENTER;
  REQUIRE(state.functions.count(f) && attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE);
  if (value < 0 || value > 163 << 10) return CUDA_ERROR_INVALID_VALUE;
  f->max_shared = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
                        CUstream stream, void** params, void** extra) {
  ENTER;
  TRY(check_stream(__func__, stream));
  REQUIRE(state.functions.count(f) && f->context == current(), CUDA_ERROR_INVALID_HANDLE);
  REQUIRE(gx >= 1 && gx <= INT32_MAX && gy >= 1 && gy <= 65535 && gz >= 1 && gz <= 65535, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(bx >= 1 && bx <= 1024 && by >= 1 && by <= 1024 && bz >= 1 && bz <= 64, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(int(bx * by * bz) <= f->max_threads && shared <= unsigned(f->max_shared) && !extra, CUDA_ERROR_INVALID_VALUE);
  std::vector<std::vector<char>> values;
  size_t total = 0;
  for (size_t size : f->twin->sizes) {
    auto value = static_cast<const char*>(*params++);
    values.emplace_back(value, value + size);
    total += size;
  }
  REQUIRE(total <= 4096, CUDA_ERROR_INVALID_VALUE);
  state.counts.last_grid = int64_t(gx) * gy * gz;
  return submit(stream, state.counts.kernels, [=]() mutable {
    if (!state.functions.count(f)) return violate(CUDA_ERROR_INVALID_PC, "a kernel ran after its module was unloaded");
    std::vector<void*> pointers;
    for (auto& value : values) pointers.push_back(value.data());
    return run_grid(*f, {gx, gy, gz}, {bx, by, bz}, pointers.data());
  });
}
