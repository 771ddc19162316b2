// The paths that updates of leaves have cut in a recorded graph. Its nodes are made again without
// their notes of lost history (graph/history.h), so each result is given those afterwards.
#pragma once

#include "graph/node.h"

namespace vj {

// The places of the `candidates` that an update has cut off from a gradient for `outputs`.
std::vector<int> cut_off(std::span<const Expr> outputs, std::span<const Expr> candidates);

class Cuts {
 public:
  Cuts() = default;
  Cuts(std::span<const Expr> inputs, std::span<const Expr> results);

  // Whether `note` needs the inputs.
  bool has_paths() const { return !paths_.empty(); }

  // For a replay, once Vars hold its results.
  void note(std::span<const Expr> inputs, std::span<const Expr> results) const;

 private:
  struct Path {
    int result;
    std::vector<int> ends;  // among the inputs, and then the results
  };

  std::vector<Path> paths_;
  std::vector<int> from_gradients_;  // results
};

}  // namespace vj
