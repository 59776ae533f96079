// Produces and consumes tensors through the real dlpack.h, so that every field,
// flag and code is checked against the header's own definitions.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include <ATen/dlpack.h>

#include "libbridge.h"

static int deleted;
static void count_versioned(DLManagedTensorVersioned *self) { (void)self; __atomic_fetch_add(&deleted, 1, __ATOMIC_SEQ_CST); }
static void count_legacy(DLManagedTensor *self) { (void)self; __atomic_fetch_add(&deleted, 1, __ATOMIC_SEQ_CST); }

static void *delete_versioned(void *m) {
  ((DLManagedTensorVersioned *)m)->deleter(m);
  return NULL;
}

static const struct {
  const char *name;
  DLDataType type;
} types[] = {
    {"F64", {kDLFloat, 64, 1}},   {"F32", {kDLFloat, 32, 1}},
    {"F16", {kDLFloat, 16, 1}},   {"BF16", {kDLBfloat, 16, 1}},
    {"I64", {kDLInt, 64, 1}},     {"I32", {kDLInt, 32, 1}},
    {"I16", {kDLInt, 16, 1}},     {"I8", {kDLInt, 8, 1}},
    {"U64", {kDLUInt, 64, 1}},    {"U32", {kDLUInt, 32, 1}},
    {"U16", {kDLUInt, 16, 1}},    {"U8", {kDLUInt, 8, 1}},
    {"BOOL", {kDLBool, 8, 1}},    {"F8_E4M3", {kDLFloat8_e4m3fn, 8, 1}},
    {"F8_E5M2", {kDLFloat8_e5m2, 8, 1}},
};
enum { count = sizeof types / sizeof *types };

static void same_view(const DLTensor *got, const DLTensor *want) {
  assert((char *)got->data + got->byte_offset == (char *)want->data + want->byte_offset);
  assert(got->device.device_type == kDLCPU && got->device.device_id == 0 && got->ndim == 2);
  assert(!memcmp(&got->dtype, &want->dtype, sizeof got->dtype));
  assert(!memcmp(got->shape, want->shape, 16) && !memcmp(got->strides, want->strides, 16));
}

int main(void) {
  static char data[256];
  static int64_t shape[] = {2, 3}, strides[] = {1, -2};
  static DLManagedTensorVersioned versioned[count];
  static DLManagedTensor legacy[count];
  DLManagedTensorVersioned *copies[count];
  assert(sluice_start());

  for (int i = 0; i < count; i++) {
    DLTensor view = {data, {i % 2 ? kDLCPU : kDLCUDAHost, 0}, 2, types[i].type, shape, strides, 64};
    versioned[i] = (DLManagedTensorVersioned){{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, NULL, count_versioned, DLPACK_FLAG_BITMASK_READ_ONLY, view};
    legacy[i] = (DLManagedTensor){view, NULL, count_legacy};
    uintptr_t fixed = sluice_import(&versioned[i], 0), writable = sluice_import(&legacy[i], 1);
    assert(fixed && writable);
    char want[64];
    snprintf(want, sizeof want, "%s[2 3] strides [1 -2] offset 4 on host", types[i].name);
    assert(!strcmp(sluice_describe(fixed), want) && !strcmp(sluice_describe(writable), want));

    DLManagedTensorVersioned *v = sluice_export(fixed, 0, 0);
    assert(v->version.major == DLPACK_MAJOR_VERSION && v->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
    same_view(&v->dl_tensor, &view);
    v->deleter(v);
    DLManagedTensor *l = sluice_export(writable, 1, 0);
    same_view(&l->dl_tensor, &view);
    l->deleter(l);

    uintptr_t dense = sluice_materialize(fixed);
    copies[i] = sluice_export(dense, 0, 0);
    assert(copies[i]->flags == 0 && !sluice_fill(fixed, 1) && sluice_fill(writable, 1));
    assert(sluice_free(dense) && sluice_free(fixed) && sluice_free(writable));
  }

  DLManagedTensor gpu = {{data, {kDLCUDA, 5}, 0, types[0].type, NULL, NULL, 0}, NULL, NULL};
  assert(!sluice_import(&gpu, 1) && strstr(sluice_error(), "on cuda:5"));
  gpu.dl_tensor.device = (DLDevice){kDLCUDAManaged, 0};
  assert(!sluice_import(&gpu, 1) && strstr(sluice_error(), "on cuda:0"));

  // The last deleters run after Close, at once, on threads that Go has never seen.
  assert(sluice_close() && deleted == 2 * count && sluice_bytes_in_use() > 0);
  pthread_t threads[count];
  for (int i = 0; i < count; i++) assert(!pthread_create(&threads[i], NULL, delete_versioned, copies[i]));
  for (int i = 0; i < count; i++) assert(!pthread_join(threads[i], NULL));
  assert(sluice_bytes_in_use() == 0);
  printf("dlpack.h %d.%d: %d dtypes in both structs\n", DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION, count);
}
