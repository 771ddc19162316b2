// Points in a device's stream, which the host can wait for without being deaf to Ctrl-C.
#pragma once

#include <vector>

#include "backend/cuda/driver.h"

namespace vj {

// Its members need the host's lock, and the queue's context to be current.
class Events {
 public:
  Events(const Queue& queue, CUevent_flags flags) : queue_(queue), flags_(flags) {}

  // After all the work queued so far.
  CUevent record();
  void recycle(CUevent event) { spare_.push_back(event); }

  // Throws if a kernel has failed.
  bool has_passed(CUevent event) const;
  // For all the work queued so far. Gives up the host's lock, and throws if the user interrupts.
  void wait();

 private:
  const Queue& queue_;
  CUevent_flags flags_;
  std::vector<CUevent> spare_;
};

}  // namespace vj
