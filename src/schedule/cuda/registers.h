// The registers of a GPU thread, and the blocks that then fit a multiprocessor. The counts are fits
// to what ptxas reports for the kernels of benchmarks/regret.py.
#pragma once

#include "schedule/tally.h"

namespace vj {

inline constexpr int kMaxRegisters = 255, kMaxResidentThreads = 2048;

// The elements of a cell or plane count as vectors.
double vectors_of(const Kernel& kernel, const Schedule& schedule);

// That a thread reads at most, at each level of a look-back.
int polled_words(const Schedule& schedule, const Tally& tally);

// By a thread that has all its loads in flight, and spills nothing.
int registers_needed(const Kernel& kernel, const Schedule& schedule, const Tally& tally);

// That the compiler takes when it has no bound. It then issues only some loads early.
int likely_registers(const Kernel& kernel, const Schedule& schedule, const Tally& tally);

// That the schedule leaves each thread.
int most_registers(const Schedule& schedule);

int blocks_that_fit(int threads, int registers);

}  // namespace vj
