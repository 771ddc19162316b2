// Memory on a device, and arrays laid out in it.
#pragma once

#include <memory>
#include <vector>

#include "base/scope.h"
#include "base/shape.h"

namespace vj {

class FaultSlot;

// See backend/faults.h. A list never changes, so buffers share it. Null if it is empty.
using FaultSlots = std::shared_ptr<const std::vector<std::shared_ptr<FaultSlot>>>;

// Subclasses free the memory. A buffer's contents never change once its kernel has run, except by
// the hand of another library that shares it.
class Buffer : NonCopyable {
 public:
  explicit Buffer(void* address) : data(static_cast<char*>(address)) {}
  virtual ~Buffer() = default;

  char* const data;
  bool shared = false;     // with another library, now or earlier
  bool borrowed = false;   // from that library
  int loans = 0;           // of varjit's own memory, that such libraries hold now
  bool read_only = false;  // as that library asked, or as jit replays it
  FaultSlots faults;       // of the checked kernels this derives from

  // Whether the array from this element on could be donated. A result starts at the first.
  bool can_hold_a_result_at(int64_t offset) const { return !shared && !read_only && offset == 0; }
};

struct Array {
  std::shared_ptr<Buffer> buffer;
  Layout layout;
};

}  // namespace vj
