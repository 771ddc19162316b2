// A stream is a kernel that reduces values of pairs without storing them, as attention does with
// its weights. Its space is a stack of matrices, and it sums along their rows.
//
// Its *sources* are matrix products with an element for each pair. Its *sinks* are reductions, and
// *mixes*: products whose weights are the pairs' values. The other operands of those products are
// *panels*, of shape (outer, inner, positions, features). All are named by node. A stream of
// *points* has no source or mix. A value that something needs all of is a sink too, which is
// *kept*.
#pragma once

#include "base/algorithms.h"
#include "graph/op.h"

namespace vj {

struct Stream {
  struct Sizes {
    int64_t batch, rows, columns;

    bool operator==(const Sizes&) const = default;
  };

  struct Source {
    int node;
    int left, right;  // panels
  };

  struct Sink {
    // Of a pair: how far it is from the first in the term, and in the result.
    struct Element {
      int64_t in_term, in_result;
    };

    int node;
    const Op* op;
    int term;  // that it sums, or whose elements are its weights
    // The space, cut into axes along which the positions of the term and the result are affine.
    Shape sizes;
    Dims term_strides, result_strides;
    int panel = -1;
    bool is_transposed = false;  // a mix whose weights are its right operand
    int remainder = -1;          // a second result of a mix: what rounding has taken from the first
    bool is_scaled = false;      // a mix whose weights must be scaled to fit its panel's dtype
    std::vector<Element> elements = {{0, 0}};
    bool is_stored = true;  // false for a scan's prefixes, if no other stream loads them

    bool is_mix() const { return panel >= 0; }
    bool is_prefixes() const { return op->algebra == Algebra::RunningSum; }  // its term is the scan
    bool is_kept() const { return op->kind != Kind::Reduce && !is_mix(); }
  };

  Sizes sizes;
  Shape axes;  // that the kernel's loops have, at least
  std::vector<Source> sources;
  std::vector<Sink> sinks;  // each after those that it uses
  std::vector<int> loaded;  // the other arrays that it reads

  bool has_exact_scores = false;  // since some stream compares them, or shows their extreme
  bool tf32 = false;              // its float32 panels may be rounded to that

  bool is_of_points() const { return sources.empty(); }

  // Null unless that node is one.
  const Sink* sink(int node) const {
    const auto found = std::ranges::find(sinks, node, &Sink::node);
    return found == sinks.end() ? nullptr : &*found;
  }

  // These are the first inputs of its node, and `loaded` are the rest.
  std::vector<int> panels() const {
    std::vector<int> found;
    for (const Source& source : sources) found.insert(found.end(), {source.left, source.right});
    for (const Sink& sink : sinks) {
      if (sink.is_mix()) found.push_back(sink.panel);
    }
    sort_unique(found);
    return found;
  }
};

}  // namespace vj
