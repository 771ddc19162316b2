// Settings and counters of the process.
#pragma once

#include <atomic>
#include <optional>
#include <string_view>

#include "base/device.h"
#include "base/scope.h"

namespace vj {

// Which of each kernel's candidates is taken, counting from the cheapest and round again. Only
// tests and benchmarks change these.
struct Ranks {
  int schedule = 0, unrolling = 0;
  std::optional<bool> streams = {};  // wherever it can or nowhere, whatever that costs
  // The bytes that a loop's blocks may take. What is larger is then cut wherever it can be,
  // whatever that costs. 0 for no loops.
  std::optional<int> blocks = {};
  bool fuses_loops = true;  // a loop of steps may be a single kernel

  bool operator==(const Ranks&) const = default;
};

struct Flags {
  std::optional<Device> device;  // unset: the GPU if there is one
  bool fuse = true;
  bool lazy = true;
  bool log = false;
  bool lines = false;
  bool check_nan = false;
  bool tf32 = false;
  Ranks ranks;

  // Stands for those that a plan depends on.
  int64_t plan_word() const {
    return (ranks.blocks ? int64_t{*ranks.blocks} + 1 : 0) << 35 | int64_t{ranks.schedule} << 19 |
           int64_t{ranks.unrolling} << 3 | (ranks.streams ? 2 << int{*ranks.streams} : 0) |
           (fuse ? 1 : 0);
  }
};

inline Flags flags;

// Modes of the calling thread.
inline thread_local bool grad_enabled = true;
inline thread_local bool widen_floats = false;  // gradcheck: new floats are all float64

inline thread_local bool in_backward = false;
// For vj.jit or a transform, so that nothing can be evaluated. The second names the transform.
inline thread_local bool is_recording = false;
inline thread_local std::string_view traced_by;

struct Stats {
  std::atomic<int64_t> compiles, disk_hits, live_bytes, peak_bytes;
  // Under the host's lock.
  int64_t launches = 0, graph_launches = 0, plans = 0, plan_hits = 0, reruns = 0, live_nodes = 0;

  void count_bytes(int64_t change) {
    const int64_t live = live_bytes += change;
    int64_t peak = peak_bytes;
    while (live > peak && !peak_bytes.compare_exchange_weak(peak, live)) {
    }
  }
};

inline Stats stats;

}  // namespace vj
