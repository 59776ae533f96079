// The real kernels, compiled for the host.
#include "device.h"
#include "state.h"

#include "kernels.cu"
#include "user.cu"

namespace simcuda {

template <class... Params, size_t... I>
static Twin twin(void (*kernel)(Params...), std::index_sequence<I...>) {
  return {{sizeof(Params)...}, [kernel](void** params) { kernel(*static_cast<Params*>(params[I])...); }};
}

template <class... Params>
static Twin twin(void (*kernel)(Params...)) {
  return twin(kernel, std::index_sequence_for<Params...>{});
}

const Twin* find_twin(const std::string& name) {
#define KERNEL(name) {#name, twin(name)},
  static const auto& twins = *new std::map<std::string, Twin>{
#include "entries.inc"
  };
  auto found = twins.find(name);
  return found == twins.end() ? nullptr : &found->second;
}

}  // namespace simcuda
