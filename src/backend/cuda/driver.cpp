#include "backend/cuda/driver.h"

namespace vj {
namespace {

Driver open_driver() {
  const Driver driver;
  driver.check(driver.cuInit(0), "starting the driver");
  int version = 0;
  driver.check(driver.cuDriverGetVersion(&version), "asking the driver's version");
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail(ErrorKind::Device, "the driver supports CUDA {}, but varjit was built with CUDA {}",
         version / 1000, CUDA_VERSION / 1000);
  }
  return driver;
}

}  // namespace

void Driver::check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::Memory : ErrorKind::Device,
       "cuda: {} while {}", text == nullptr ? "an unknown error" : text, doing);
}

const Driver& load_driver() {
  try {
    static const Driver kDriver = open_driver();
    return kDriver;
  } catch (const Error& error) {
    fail(ErrorKind::Device, "no usable NVIDIA driver: {}", error.what());
  }
}

}  // namespace vj
