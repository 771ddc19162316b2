// What a back end is asked to run, as plain data: made by code generation, replayed by the runtime.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/products.h"
#include "common/sizes.h"

namespace vj {

struct KernelSource {
  std::string name;  // of the entry point
  std::string text;
  std::string header;                     // the template that `text` instantiates, such as "row"
  std::vector<std::string> ops = {};      // that it computes, for the cache's list
  std::string origin = {};                // where a user's own kernel was written
  std::vector<std::string> folders = {};  // of headers; `text` must tell their versions apart
  std::string instance = {};              // the kernel type, if a call chose one from `header`

  const std::string& title() const { return origin.empty() ? name : origin; }
};

// A kernel takes one struct of 8-byte fields. Each Argument says how one field is filled at launch.
struct Argument {
  enum class Source {
    Literal,        // `value` itself
    Buffer,         // the address of `node`'s array, plus `value` bytes
    Constant,       // the scalar that `node` holds in this evaluation
    Scratch,        // memory that lives for this step only, plus `value` bytes
    Counters,       // integers that are zero before and after every kernel; `value` of them, or
                    // kCounterCount if that is more
    LaterCounters,  // those of the first kCounterCount from number `value` on
    FaultRecord,    // where to report `node`'s fault
    FaultTest,      // word `value` of the step's FaultTest
    Cursor,         // what the step's loops have now for number `cursor`, plus `value`
  };
  Source source = Source::Literal;
  int node = -1;
  int64_t value = 0;
  int cursor = -1;

  static Argument literal(int64_t value) { return {Source::Literal, -1, value}; }
};

// A stack of matrices that a kernel loads in boxes, or images that it loads the patches of: see
// cuda/mma/tma.h of the templates. It takes kTensorMapWords arguments, of which the first gives its
// address.
struct TensorMap {
  // How the window's corner moves along an axis: from `lower` past its first pixel, up to `upper`
  // past its last.
  struct Traversal {
    int64_t lower, upper, stride;
  };

  size_t first_word;
  int element_bytes;
  Dims sizes;                                          // the contiguous axis first
  Dims strides;                                        // of the others, in bytes
  int lines = kBoxSide, line_bytes = kLineOfBoxBytes;  // of a box
  std::vector<Traversal> traversals = {};              // for images, the last axis first
};

inline TensorMap::Traversal traversal_of(const Convolution::Axis& axis) {
  return {-axis.padding, (axis.output - 1) * axis.stride - axis.padding - (axis.input - 1),
          axis.stride};
}

inline constexpr int kCounterCount = 4096;
inline constexpr size_t kMaxArgumentWords = 512;  // that every GPU takes

// Of a loop with a condition, which is set by the launch before its first step and by the last of
// each step. Their last word is kNoCondition, unless the device is to test it.
enum class LoopEdge : uint8_t { None, Opens, Closes };

inline constexpr double kMostWork = 0x1p44;  // of a Launch, so that sums of it cannot overflow

struct Launch {
  std::variant<KernelSource, LibraryCall> routine;
  std::vector<Argument> arguments;
  int64_t blocks = 1;
  int threads = 1;
  int64_t work = 0;  // roughly the scalar operations; tells the CPU whether threads would pay
  // How `blocks` and `threads` are laid out along y and z. The rest lie along x.
  std::array<unsigned, 2> grid_sides{1, 1}, block_sides{1, 1};
  int shared_bytes = 0;   // beside those that the kernel declares
  bool can_join = false;  // other launches of its kernel: see batch.h of the templates
  std::vector<TensorMap> tensor_maps = {};
  LoopEdge edge = LoopEdge::None;

  const Gemm* gemm() const {  // null if it is anything else
    return std::get_if<Gemm>(std::get_if<LibraryCall>(&routine));
  }
};

// Adds a part to so many bytes of a step's scratch, aligned for any access.
inline Argument reserve_scratch(int64_t& scratch_bytes, int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  const int64_t start = round_up(scratch_bytes, kAlignment);
  scratch_bytes = start + round_up(bytes, kAlignment);
  return {Argument::Source::Scratch, -1, start};
}

// What one step of a plan runs, in order.
struct Launches {
  Launches() = default;
  Launches(Launch only) { launches.push_back(std::move(only)); }

  Argument reserve(int64_t bytes) { return reserve_scratch(scratch_bytes, bytes); }

  std::vector<Launch> launches;
  int64_t scratch_bytes = 0;
};

}  // namespace vj
