// The CUDA driver API, loaded at first use.
#pragma once

#include <cuda.h>

#include "backend/library.h"

namespace vj {

struct Driver {
  Library library{"libcuda.so.1"};
  VJ_SYMBOL(cuInit);
  VJ_SYMBOL(cuDriverGetVersion);
  VJ_SYMBOL(cuGetErrorString);
  VJ_SYMBOL(cuDeviceGetCount);
  VJ_SYMBOL(cuDeviceGet);
  VJ_SYMBOL(cuDeviceGetName);
  VJ_SYMBOL(cuDeviceGetAttribute);
  VJ_SYMBOL(cuDevicePrimaryCtxRetain);
  VJ_SYMBOL(cuCtxGetCurrent);
  VJ_SYMBOL(cuCtxSetCurrent);
  VJ_SYMBOL(cuCtxSynchronize);
  VJ_SYMBOL(cuStreamCreate);
  VJ_SYMBOL(cuStreamSynchronize);
  VJ_SYMBOL(cuStreamWaitEvent);
  VJ_SYMBOL(cuEventCreate);
  VJ_SYMBOL(cuEventRecord);
  VJ_SYMBOL(cuMemPoolCreate);
  VJ_SYMBOL(cuMemPoolSetAttribute);
  VJ_SYMBOL(cuMemPoolTrimTo);
  VJ_SYMBOL(cuMemAllocFromPoolAsync);
  VJ_SYMBOL(cuMemFreeAsync);
  VJ_SYMBOL(cuMemHostAlloc);
  VJ_SYMBOL(cuMemsetD32Async);
  VJ_SYMBOL(cuMemcpyHtoDAsync);
  VJ_SYMBOL(cuMemcpyDtoHAsync);
  VJ_SYMBOL(cuPointerGetAttributes);
  VJ_SYMBOL(cuModuleLoadData);
  VJ_SYMBOL(cuModuleGetFunction);
  VJ_SYMBOL(cuFuncSetAttribute);
  VJ_SYMBOL(cuLaunchKernelEx);
  VJ_SYMBOL(cuStreamBeginCapture);
  VJ_SYMBOL(cuStreamGetCaptureInfo);
  VJ_SYMBOL(cuStreamEndCapture);
  VJ_SYMBOL(cuGraphInstantiate);
  VJ_SYMBOL(cuGraphKernelNodeGetParams);
  VJ_SYMBOL(cuGraphExecKernelNodeSetParams);
  VJ_SYMBOL(cuGraphLaunch);
  VJ_SYMBOL(cuGraphExecDestroy);
  VJ_SYMBOL(cuGraphDestroy);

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
class InContext {
 public:
  explicit InContext(const Queue& queue) : driver_(queue.driver) {
    driver_.cuCtxGetCurrent(&previous_);
    if (previous_ == queue.context) {
      previous_ = nullptr;
    } else {
      driver_.cuCtxSetCurrent(queue.context);
    }
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    if (previous_ != nullptr) driver_.cuCtxSetCurrent(previous_);
  }

 private:
  const Driver& driver_;
  CUcontext previous_ = nullptr;
};

// Throws a DeviceError if there is no driver, or it is too old.
const Driver& load_driver();

}  // namespace vj
