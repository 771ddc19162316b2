// Whether any of some fault records has been raised. FaultTest, in src/backend/faults.h, gives the
// arguments. On a GPU each load crosses the bus, so a batch of them is in flight at once.
#pragma once

#include "common/indexing.h"

template <int Records>
struct AnyRaised {
  static constexpr int kBatch = 8;
  static_assert(Records % kBatch == 0);

  struct Args {
    bool* out;
    i64 known;
    const volatile FaultRecord* records[Records];
  };

  static VJ_INLINE void run(const Args& a, i64 item) {
    if (item > 0) return;
    i64 raised = a.known;
    for (int first = 0; first < Records && a.records[first] != nullptr; first += kBatch) {
      i64 found[kBatch];
      VJ_UNROLL
      for (int i = 0; i < kBatch; ++i)
        found[i] = a.records[a.records[first + i] != nullptr ? first + i : first]->raised;
      VJ_UNROLL
      for (int i = 0; i < kBatch; ++i) raised |= found[i];
    }
    *a.out = raised != 0;
  }
};
