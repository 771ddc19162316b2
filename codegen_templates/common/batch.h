// The arguments of several launches of one kernel, joined as a single launch. Each has blocks of
// its own.
#pragma once

#include "common/types.h"

template <class Kernel, int Count>
struct BatchArgs {
  i64 starts[Count];  // the first block of each. Those that are not in use start after the last
  typename Kernel::Args items[Count];
};
