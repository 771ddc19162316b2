// Decides which of the nodes below a stream's terms it computes, and which it loads.
#pragma once

#include "schedule/stream/pairs.h"
#include "schedule/stream/panels.h"

namespace vj {

class StreamInputs {
 public:
  // If it `stores_shared`, it loads each array that could be stored for several matrices.
  StreamInputs(const Pairs& pairs, const Graph& graph, Panels& panels, bool stores_shared)
      : pairs_(pairs), graph_(graph), panels_(panels), stores_shared_(stores_shared) {}

  // Sets the sources and the arrays that its sinks' terms need. False if they are too many.
  bool find_inputs(Stream& stream) const;

  bool stores_shared() const { return stores_shared_; }
  // Those that could be stored, as far as it has looked.
  const std::set<int>& shared() const { return shared_; }

 private:
  // Whether it is a few elementwise ops on indices, arrays of them, and the pairs' totals.
  bool is_quick(int n, int& nodes_left) const;
  // Whether a few steps lead to it from one of the stream's totals. It could not load it, and
  // compute that total too.
  bool follows_total(const Stream& stream, int n, int& nodes_left) const;
  // Whether several matrices share it, and it is costly or lies badly in memory, as a bias may.
  bool could_be_stored(int n) const;
  bool is_inlined(const Stream& stream, int n) const;

  const Pairs& pairs_;
  const Graph& graph_;
  Panels& panels_;
  bool stores_shared_;
  mutable std::set<int> shared_;
};

}  // namespace vj
