// The entry point of a vj.code kernel on a GPU. The body follows VJ_CODE(name).
#pragma once

#include "common/code.h"
#include "cuda/overlap.h"

// What C's headers would give. NVRTC has none of them.
using int8_t = i8;
using int16_t = i16;
using int32_t = i32;
using int64_t = i64;
using uint8_t = u8;
using uint16_t = u16;
using uint32_t = u32;
using uint64_t = u64;
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define FLT_MAX 0x1.fffffep127F
#define DBL_MAX 0x1.fffffffffffffp1023
#define M_PI 0x1.921fb54442d18p1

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
