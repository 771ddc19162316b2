// A gradient rule that is written in Python, as the `pull` of a CustomRule.
#pragma once

#include "bindings/convert.h"
#include "ops/custom/custom_gradient.h"

namespace vj {

// A rule's answer, in which None is zero.
inline Exprs to_gradients(py::handle answer) {
  Exprs gradients;
  for (const py::handle gradient : answer)
    gradients.push_back(gradient.is_none() ? Expr{} : to_self(gradient).expr());
  return gradients;
}

// Its Python is let go of with the node, which is under the GIL.
struct PythonRule {
  py::function function;

  Exprs operator()(const Exprs& seeds, const Exprs& given, const Exprs& kept) const {
    return to_gradients(function(to_vars(seeds), to_vars(given), to_vars(kept)));
  }
};

}  // namespace vj
