#include "backend/cuda/driver.h"

#include <pthread.h>

namespace vj {
namespace {

void refuse_if_lost() {
  if (!driver_is_lost) return;
  fail(ErrorKind::Device,
       "cuda: this process was forked after its parent used the GPU, so it cannot. Use "
       "device='cpu' here, or start processes with multiprocessing's 'spawn' method");
}

const char* usual_cause(CUresult result) {
  if (result == CUDA_ERROR_DEVICE_UNAVAILABLE)
    return ", as when another process holds it in exclusive mode";
  if (result == CUDA_ERROR_NOT_INITIALIZED)
    return ", as in a process that was forked after its parent used the GPU";
  return "";
}

Driver open_driver() {
  const Driver driver;
  driver.check(driver.cuInit(0), "starting the driver");
  int version = 0;
  driver.check(driver.cuDriverGetVersion(&version), "asking the driver's version");
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail(ErrorKind::Device, "the driver supports CUDA {}, but varjit was built with CUDA {}",
         version / 1000, CUDA_VERSION / 1000);
  }
  pthread_atfork(nullptr, nullptr, [] { driver_is_lost = true; });
  return driver;
}

}  // namespace

void Driver::check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return;
  refuse_if_lost();
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::Memory : ErrorKind::Device,
       "cuda: {} while {}{}", text == nullptr ? "an unknown error" : text, doing,
       usual_cause(result));
}

const Driver& load_driver() {
  refuse_if_lost();
  try {
    static const Driver kDriver = open_driver();
    return kDriver;
  } catch (const Error& error) {
    fail(ErrorKind::Device, "no usable NVIDIA driver: {}", error.what());
  }
}

}  // namespace vj
