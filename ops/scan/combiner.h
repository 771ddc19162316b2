// The function of an associative scan, traced: as a monoid for the scan templates, and as a graph
// that can be made again for its derivatives.
#pragma once

#include "graph/subgraph.h"
#include "ops/scan/scan.h"

namespace vj {

class Combiner {
 public:
  // Calls `join` on placeholders for `xs`, which have one shape. It must give results of their
  // dtypes. Adds to `parameters` the other arrays that it uses, which must not vary along `axis`.
  Combiner(const Join& join, const Exprs& xs, int axis, Exprs& parameters);

  // `inputs` are the earlier elements, the later ones, and the parameters.
  Exprs apply(Exprs inputs) const { return graph_->instantiate(std::move(inputs)); }

  // The values alone: no gradient flows through them.
  Exprs scan(Exprs xs, const Exprs& parameters, const ScanAxis& direction) const;

 private:
  Exprs scan_by_doubling(Exprs xs, const Exprs& parameters, const ScanAxis& direction) const;

  std::optional<Subgraph> graph_;
  const Op* monoid_ = nullptr;  // null if a state is too large for the templates
  std::vector<int> carried_;    // the parameters that are fields of the state
};

// recurrence.cpp. z[i] = m[i - 1] @ z[i - 1] + v[i - 1] in the scan's direction, from z[0] = 0. `v`
// has a real array for each element of the vector, and `m` one for each of the matrix, row by row.
Exprs linear_recurrence(const Exprs& m, const Exprs& v, const ScanAxis& direction);

}  // namespace vj
