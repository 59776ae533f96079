// Every other function that the driver exports, so that programs link. Each is a violation.
extern "C" int simcuda_unsupported(const char* name);

#define UNSUPPORTED(name) \
  extern "C" __attribute__((weak)) int name() { return simcuda_unsupported(#name); }
#include "exports.inc"
