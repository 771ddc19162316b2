// The entry point of a vj.code kernel on a GPU. The body follows VJ_CODE(name).
#pragma once

#include "common/code.h"
#include "cuda/overlap.h"

// Neighbouring threads get neighbouring numbers.
VJ_INLINE vj::Range each(i64 count) {
  const i64 threads = blockDim.x * blockDim.y * blockDim.z;
  const i64 block = (i64{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const u32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  return {block * threads + thread, count, threads * gridDim.x * gridDim.y * gridDim.z};
}

#define VJ_CODE(name)                                        \
  VJ_INLINE void vj_body(const vj_Arguments&);               \
  extern "C" __global__ void __launch_bounds__(block_size)   \
      name(const __grid_constant__ vj_Arguments arguments) { \
    await_previous_kernel();                                 \
    vj_body(arguments);                                      \
  }                                                          \
  VJ_INLINE void vj_body(const vj_Arguments& vj_arguments)
