// What a loop does between its steps, one widest access of each array for each item. The launches
// of a loop with a condition cannot change, so this moves slices and rows by a position in memory.
#pragma once

#include "common/vector.h"

#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
#define VJ_HAS_CONDITIONAL_NODES
// NOLINTNEXTLINE(readability-identifier-naming): the driver defines it
extern "C" __device__ void cudaGraphSetConditional(u64 handle, unsigned value);
#endif

struct LoopCopies {
  struct alignas(kVectorBytes) Unit : Vec<u32, kVectorBytes / 4> {};

  // A row goes `to` the position of the step that has ended, and a slice comes `from` that of the
  // next. `to` is aligned and padded.
  struct Copy {
    char* to;
    const char* from;
    i64 bytes, to_step, from_step;
  };

  struct Args {
    const i64* position;  // of the next step. Null if there is no slice or row
    const bool* goes_on;  // null if it has no condition
    i64 direction, count;
    Copy copies[kMaxLoopCopies];
    i64 condition;  // the handle of a CUDA graph's node, which then runs a step if `goes_on`
  };

  static VJ_INLINE void run(const Args& a, i64 item) {
    const bool goes_on = a.goes_on != nullptr && *a.goes_on;
    const i64 position = a.position != nullptr ? *a.position : 0, first = item * kVectorBytes;
    for (int c = 0; c < a.count; ++c) {
      const Copy copy = a.copies[c];
      if (first >= copy.bytes || (copy.from_step != 0 && !goes_on)) continue;
      char* to = copy.to + (position - a.direction) * copy.to_step + first;
      const char* from = copy.from + position * copy.from_step + first;
      if (reinterpret_cast<u64>(from) % kVectorBytes == 0 && first + kVectorBytes <= copy.bytes) {
        *reinterpret_cast<Unit*>(to) = *reinterpret_cast<const Unit*>(from);
      } else {
        for (int i = 0; i < kVectorBytes && first + i < copy.bytes; ++i) to[i] = from[i];
      }
    }
#ifdef VJ_HAS_CONDITIONAL_NODES
    // Last, so that nothing has to be kept across the call.
    if (item == 0 && a.condition != kNoCondition) cudaGraphSetConditional(a.condition, goes_on);
#endif
  }
};
