// A gradient rule that is written in Python, as the `pull` of a CustomRule.
#pragma once

#include "bindings/convert.h"
#include "ops/custom/custom_gradient.h"

namespace vj {

// Its Python is let go of with the node, which is under the GIL.
struct PythonRule {
  py::function function;

  Exprs operator()(const Exprs& seeds, const Exprs& given, const Exprs& kept) const {
    Exprs gradients;
    for (const py::handle gradient : function(to_vars(seeds), to_vars(given), to_vars(kept)))
      gradients.push_back(gradient.is_none() ? Expr{} : to_self(gradient).expr());
    return gradients;
  }
};

}  // namespace vj
