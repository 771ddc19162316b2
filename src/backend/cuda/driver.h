// The CUDA driver API, loaded at first use.
#pragma once

#include <cuda.h>

#include "backend/library.h"
#include "base/gpu.h"
#include "base/scope.h"

namespace vj {

template <class Function>
struct DriverCall;

template <class... Args>
struct DriverCall<CUresult(Args...)> {
  CUresult (*function)(Args...);

  CUresult operator()(Args... args) const {
    return driver_is_lost ? CUDA_ERROR_NOT_INITIALIZED : function(args...);
  }
};

#define VJ_DRIVER_CALL(name) VJ_SYMBOL_AS(DriverCall, name)

struct Driver {
  Library library{"libcuda.so.1"};
  VJ_DRIVER_CALL(cuInit);
  VJ_DRIVER_CALL(cuDriverGetVersion);
  VJ_DRIVER_CALL(cuGetErrorString);
  VJ_DRIVER_CALL(cuDeviceGetCount);
  VJ_DRIVER_CALL(cuDeviceGet);
  VJ_DRIVER_CALL(cuDeviceGetName);
  VJ_DRIVER_CALL(cuDeviceGetAttribute);
  VJ_DRIVER_CALL(cuDevicePrimaryCtxRetain);
  VJ_DRIVER_CALL(cuCtxGetCurrent);
  VJ_DRIVER_CALL(cuCtxSetCurrent);
  VJ_DRIVER_CALL(cuCtxSynchronize);
  VJ_DRIVER_CALL(cuStreamCreate);
  VJ_DRIVER_CALL(cuStreamSynchronize);
  VJ_DRIVER_CALL(cuStreamQuery);
  VJ_DRIVER_CALL(cuStreamWaitEvent);
  VJ_DRIVER_CALL(cuEventCreate);
  VJ_DRIVER_CALL(cuEventRecord);
  VJ_DRIVER_CALL(cuEventQuery);
  VJ_DRIVER_CALL(cuEventElapsedTime);
  VJ_DRIVER_CALL(cuMemGetInfo);
  VJ_DRIVER_CALL(cuMemAlloc);
  VJ_DRIVER_CALL(cuMemFree);
  VJ_DRIVER_CALL(cuMemPoolCreate);
  VJ_DRIVER_CALL(cuMemPoolSetAttribute);
  VJ_DRIVER_CALL(cuMemPoolGetAttribute);
  VJ_DRIVER_CALL(cuMemPoolTrimTo);
  VJ_DRIVER_CALL(cuMemAllocFromPoolAsync);
  VJ_DRIVER_CALL(cuMemFreeAsync);
  VJ_DRIVER_CALL(cuMemHostAlloc);
  VJ_DRIVER_CALL(cuMemsetD32Async);
  VJ_DRIVER_CALL(cuMemcpyHtoDAsync);
  VJ_DRIVER_CALL(cuMemcpyDtoHAsync);
  VJ_DRIVER_CALL(cuMemcpyDtoDAsync);
  VJ_DRIVER_CALL(cuMemcpy2DAsync);
  VJ_DRIVER_CALL(cuPointerGetAttributes);
  VJ_DRIVER_CALL(cuModuleLoadData);
  VJ_DRIVER_CALL(cuModuleUnload);
  VJ_DRIVER_CALL(cuModuleGetFunction);
  VJ_DRIVER_CALL(cuFuncSetAttribute);
  VJ_DRIVER_CALL(cuLaunchKernelEx);
  VJ_DRIVER_CALL(cuTensorMapEncodeTiled);
  VJ_DRIVER_CALL(cuTensorMapEncodeIm2col);
  VJ_DRIVER_CALL(cuStreamBeginCapture);
  VJ_DRIVER_CALL(cuStreamGetCaptureInfo);
  VJ_DRIVER_CALL(cuStreamEndCapture);
  VJ_DRIVER_CALL(cuGraphInstantiate);
  VJ_DRIVER_CALL(cuGraphKernelNodeGetParams);
  VJ_DRIVER_CALL(cuGraphExecKernelNodeSetParams);
  VJ_DRIVER_CALL(cuGraphLaunch);
  VJ_DRIVER_CALL(cuGraphExecDestroy);
  VJ_DRIVER_CALL(cuGraphDestroy);

  // Throws a DeviceError, or a MemoryError, that says what was being done.
  void check(CUresult result, std::string_view doing) const;
};

// A device's primary context, which other libraries in the process share, and varjit's stream in
// it.
struct Queue {
  const Driver& driver;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
};

// Makes a queue's context current. If the thread had another, it gets it back.
class InContext : NonCopyable {
 public:
  explicit InContext(const Queue& queue) : driver_(queue.driver) {
    driver_.cuCtxGetCurrent(&previous_);
    if (previous_ == queue.context) {
      previous_ = nullptr;
    } else {
      driver_.cuCtxSetCurrent(queue.context);
    }
  }
  ~InContext() {
    if (previous_ != nullptr) driver_.cuCtxSetCurrent(previous_);
  }

 private:
  const Driver& driver_;
  CUcontext previous_ = nullptr;
};

// One that does not wait for the default stream, in the current context.
inline CUstream new_stream(const Driver& driver) {
  CUstream stream = nullptr;
  driver.check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "making a stream");
  return stream;
}

// Throws a DeviceError if there is no driver, it is too old, or it is lost.
const Driver& load_driver();

}  // namespace vj
