// The threads and the counters that CPU kernels share, and so take turns at.
#pragma once

#include <cstdint>
#include <functional>

namespace vj {

class Lockable {
 public:
  virtual ~Lockable() = default;

  virtual void lock() = 0;
  virtual void unlock() = 0;
};

// Calls run(first, last) for ranges that make up `blocks`, begun in order. `work` is as in a
// Launch. Long work is done without the host's lock, and throws if the user interrupts. `needed`
// is held whenever blocks run, and never while the host's lock is waited for.
void run_blocks(int64_t blocks, int64_t work, const std::function<void(int64_t, int64_t)>& run,
                Lockable* needed = nullptr);

// kCounterCount of them, which are zero between kernels.
uint32_t* shared_counters();

}  // namespace vj
