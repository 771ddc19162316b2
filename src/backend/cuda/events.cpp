#include "backend/cuda/events.h"

#include <thread>

#include "base/host.h"

namespace vj {
namespace {

// A wait spins, as the driver's own does, until a nap would add little to it.
constexpr std::chrono::milliseconds kSpinning{100};
constexpr std::chrono::microseconds kNap{100};

}  // namespace

CUevent Events::record() {
  const Driver& driver = queue_.driver;
  if (spare_.empty()) {
    CUevent made = nullptr;
    driver.check(driver.cuEventCreate(&made, flags_), "making an event");
    spare_.push_back(made);
  }
  CUevent event = spare_.back();
  driver.check(driver.cuEventRecord(event, queue_.stream), "running kernels");
  spare_.pop_back();
  return event;
}

bool Events::has_passed(CUevent event) const {
  const CUresult result = queue_.driver.cuEventQuery(event);
  if (result == CUDA_ERROR_NOT_READY) return false;
  queue_.driver.check(result, "running kernels");
  return true;
}

void Events::wait() {
  if (queue_.driver.cuStreamQuery(queue_.stream) == CUDA_SUCCESS) return;
  CUevent last = record();
  const ScopeExit give_back([&] { recycle(last); });
  Unlocked unlocked;
  const auto drowsy = std::chrono::steady_clock::now() + kSpinning;
  while (!has_passed(last)) {
    unlocked.poll();
    if (std::chrono::steady_clock::now() > drowsy) std::this_thread::sleep_for(kNap);
  }
}

}  // namespace vj
