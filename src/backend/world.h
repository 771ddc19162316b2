// The processes of one job, and the ways in which they combine their buffers.
#pragma once

#include <string>

#include "base/dtype.h"

namespace vj {

// One step that every process takes. `from` and `to` may be the same, except in a Gather.
struct Collective {
  enum class Pattern : uint8_t {
    Sum,
    Broadcast,  // of the process `root`
    Gather,     // `to` has room for every process's elements, in order
  };

  Pattern pattern;
  DType dtype;    // a real one of 32 or 64 bits in a Sum, and otherwise UInt8
  int64_t count;  // of the elements at `from`
  int root;
  const char* from;
  char* to;

  int64_t bytes() const { return count * size_of(dtype); }
};

// The host sets this when it joins a job. Both functions need its lock, and may give that up.
struct World {
  int rank = 0;
  int size = 0;  // until then
  // Says what this process does next. Throws if another does something else; unless it `waits`, a
  // later call may be the one to throw.
  void (*announce)(const std::string& description, bool waits) = nullptr;
  // In host memory and in place: this process's elements are already in their part of `to`.
  void (*collective)(const Collective& collective) = nullptr;
};

inline World world;

}  // namespace vj
