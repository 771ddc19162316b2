// A roll, or a padding with an array's own elements, is a concatenation of views of one array. It
// can be read with no test of its parts, by bringing a coordinate back into that array.
#pragma once

#include <functional>
#include <optional>

#include "graph/graph.h"

namespace vj {

// How an axis goes on past its ends, by NumPy's names. Only Edge goes on for more than one length.
enum class Border : uint8_t { Wrap, Edge, Reflect, Symmetric };

std::string_view name_of(Border border);

// slope * coordinate + intercept.
struct Linear {
  int64_t slope, intercept;

  int64_t at(int64_t coordinate) const { return slope * coordinate + intercept; }
};

// Where the coordinates from `lowest` to `highest` lead on an axis of `size`. Unset if they cross
// one of its ends, or go too far.
std::optional<Linear> linear_part(Border border, int64_t size, int64_t lowest, int64_t highest);

// An Insert's element is that of `source` at `others` + `stride` * i, where i is the coordinate on
// `axis` plus `shift`, brought into [0, size).
struct Extension {
  int source;
  Layout others;  // its stride along `axis` is 0
  size_t axis;
  int64_t stride, shift, size;
  Border border;
  std::vector<int> views;  // between the two
};

// Looks through the views that `is_inlined` accepts.
std::optional<Extension> as_extension(const Graph& graph, const GraphNode& insert,
                                      const std::function<bool(int)>& is_inlined);

}  // namespace vj
