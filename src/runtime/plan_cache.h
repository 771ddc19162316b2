// Finds the Executable for a pending graph by its structure, so a repeated graph is planned once.
#pragma once

#include "runtime/executable.h"

namespace vj {

// The least recently used plans are dropped to stay within these, though never the newest.
struct PlanLimits {
  size_t plans = 2048;
  size_t key_words = size_t{1} << 22;  // of all plans: about 400,000 nodes
  size_t kernels = 2048;               // that are loaded
};

inline PlanLimits plan_limits;

size_t cached_plan_count();

// Compiles one if there is none, which may give up the host's lock.
std::shared_ptr<Executable> find_executable(const Snapshot& snapshot, Backend& backend);

}  // namespace vj
