#include "base/gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

namespace vj {
namespace {

// A build without the toolkit must notice a GPU too, so this does without cuda.h.
constexpr int kStubLibrary = 34, kNoDevice = 100;

bool look_for_gpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) return false;
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* start = library == nullptr ? nullptr : dlsym(library, "cuInit");
  if (start == nullptr) return access("/dev/nvidiactl", F_OK) == 0;  // half of a driver
  const int result = reinterpret_cast<int (*)(unsigned)>(start)(0);
  if (result == 0) pthread_atfork(nullptr, nullptr, [] { driver_is_lost = true; });
  return result != kStubLibrary && result != kNoDevice;
}

}  // namespace

bool gpu_is_present() {
  static const bool kPresent = driver_is_lost || look_for_gpu();
  return kPresent;
}

}  // namespace vj
