// Where a kernel reports a bad index. The host includes this too.
#pragma once

// It lies in host memory. Any of the offending values may end up in it.
struct FaultRecord {
  long raised;
  long value;
};
static_assert(sizeof(long) == 8);
