// What NVRTC declares by itself, so that clang-tidy can parse the CUDA templates.
#pragma once

#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline

struct ThreadIndex {
  unsigned x, y, z;
};
extern __device__ const ThreadIndex threadIdx, blockIdx, blockDim, gridDim;

template <class T>
__device__ T __shfl_sync(unsigned, T, int, int);
template <class T>
__device__ T __shfl_up_sync(unsigned, T, int, int);
template <class T>
__device__ T __shfl_down_sync(unsigned, T, int, int);
template <class T>
__device__ T __shfl_xor_sync(unsigned, T, int);
template <class T>
__device__ T atomicAdd(T*, T);
template <class T>
__device__ T atomicMax(T*, T);
template <class T>
__device__ T atomicMin(T*, T);
template <class T>
__device__ T atomicCAS(T*, T, T);
__device__ unsigned atomicInc(unsigned*, unsigned);
__device__ unsigned __ballot_sync(unsigned, int);
__device__ unsigned long long __umul64hi(unsigned long long, unsigned long long);
__device__ unsigned long long __cvta_generic_to_shared(const void*);
__device__ unsigned __funnelshift_r(unsigned, unsigned, unsigned);
__device__ int __any_sync(unsigned, int);
__device__ int __clz(int);
__device__ int __ffs(int);
__device__ int __popc(unsigned);
__device__ int __popcll(unsigned long long);
__device__ int __reduce_max_sync(unsigned, int);
__device__ int __reduce_min_sync(unsigned, int);
__device__ int __syncthreads_and(int);
__device__ int __syncthreads_or(int);
__device__ void __syncwarp(unsigned = ~0U);
__device__ void* memcpy(void*, const void*, unsigned long);

#define VJ_DECLARE(name)        \
  template <class... T>         \
  __device__ double name(T...); \
  template <class... T>         \
  __device__ float name##f(T...);
// clang-format off
VJ_DECLARE(exp) VJ_DECLARE(expm1) VJ_DECLARE(log) VJ_DECLARE(log1p) VJ_DECLARE(log2)
VJ_DECLARE(sqrt) VJ_DECLARE(sin) VJ_DECLARE(cos) VJ_DECLARE(tan) VJ_DECLARE(tanh) VJ_DECLARE(erf)
VJ_DECLARE(fabs) VJ_DECLARE(floor) VJ_DECLARE(ceil) VJ_DECLARE(rint) VJ_DECLARE(trunc)
VJ_DECLARE(cbrt) VJ_DECLARE(exp2) VJ_DECLARE(log10) VJ_DECLARE(erfc) VJ_DECLARE(hypot)
VJ_DECLARE(asin) VJ_DECLARE(acos) VJ_DECLARE(atan) VJ_DECLARE(sinh) VJ_DECLARE(cosh)
VJ_DECLARE(asinh) VJ_DECLARE(acosh) VJ_DECLARE(atanh) VJ_DECLARE(rsqrt) VJ_DECLARE(lgamma) VJ_DECLARE(erfinv)
VJ_DECLARE(pow) VJ_DECLARE(fmod) VJ_DECLARE(atan2) VJ_DECLARE(copysign) VJ_DECLARE(fma)
    // clang-format on
