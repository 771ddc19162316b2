// What a kernel moves, runs and holds, given its template, its vectors and its passes. That does
// not depend on how its work is divided among threads, so many candidates share one tally.
#pragma once

#include "schedule/schedule.h"

namespace vj {

inline constexpr int kSectorBytes = 32, kLineBytes = 128;  // of a GPU's caches

struct Tally {
  // For each point of the space.
  double memory = 0, cache = 0;  // bytes from main memory, and from L2
  double reread = 0;             // bytes that later passes load again
  double instructions = 0;
  double requests = 0, lines = 0;  // in L1, by each warp

  // For each thread and row.
  double row_instructions = 0, row_requests = 0;
  int totals = 0;      // of rows: each that has several words counts that often
  int reductions = 0;  // passes that end with some
  int scans = 0;       // likewise in words
  int cross_totals = 0;
  double idling = 0;  // in a Plane, instructions that it waits for other warps to run

  // Registers.
  double loaded = 0;  // for each vector, by the loads of a stage that are in flight together
  double held = 0;    // likewise, by what stays from one stage to another
  int live = 0;       // for each element, by the values in between
  int row_values = 0;

  int trips = 0;       // to memory, one after another, for each chunk
  int narrowest = 16;  // bytes of an element that streams through
};

int instructions_of(const Value& value, const ValueSchedule& schedule);

// Roughly its scalar operations.
int64_t work_of(const Kernel& kernel);

Tally tally_of(const Kernel& kernel, const Schedule& schedule, bool is_gpu);

}  // namespace vj
