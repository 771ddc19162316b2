// Where a plan's arrays go.
//
// A result is an array that the caller gets. It has a buffer of its own, or is written over an
// input that the caller donates. Every other array is a temporary.
#pragma once

#include "runtime/plan.h"

namespace vj {

struct MemoryLayout {
  struct Result {
    int64_t bytes;
    int donor = -1;  // an input whose memory it takes, if nothing else refers to that
  };
  struct Place {
    int result = -1;           // its number, or -1 for a temporary
    int64_t offset = 0;        // of a temporary in the arena
    bool takes_donor = false;  // with a static layout, in place of both
  };

  std::vector<Result> results;
  std::vector<Place> places;  // by node
  int64_t arena_bytes = 0;    // of a static layout. Each step's scratch comes first
};

// For a caller that may keep any array, as a gradient's history does. Each is allocated by the step
// that writes it, and lives until the last reference to it goes.
MemoryLayout dynamic_layout(const Plan& plan, const Graph& graph);

// What a caller promises about every run, by node.
struct Signature {
  std::vector<bool> is_result;               // it keeps no other array
  std::vector<std::pair<int, int>> updates;  // a result, and the input that it replaces
};

// Which results may be written over the inputs that they replace.
enum class Donations : uint8_t {
  None,
  OfUpdates,  // those that update a part, and would otherwise copy the rest
  All,
};

// All memory is taken before the first launch. Temporaries share one arena, in which those that
// live at the same time lie apart. Unset if that takes much more memory than a dynamic layout.
std::optional<MemoryLayout> static_layout(const Plan& plan, const Graph& graph,
                                          const Signature& signature, Donations donations);

// Likewise for a loop's body, which has no other choice. No input is donated.
MemoryLayout arena_layout(const Plan& plan, const Graph& graph, const Signature& signature);

}  // namespace vj
