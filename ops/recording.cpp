#include "ops/recording.h"

#include "ops/ops.h"

namespace vj {

Expr Recording::add(Variable variable, const Scalar& value) {
  nodes.push_back(full(variable.shape, value, variable.dtype, variable.device));
  variables.push_back(std::move(variable));
  return nodes.back();
}

Expr current_value(const Variable& variable, std::span<const double> floats) {
  Scalar value = random_state.seed;
  if (variable.source == Variable::Source::Stream) value = random_state.stream + variable.index;
  if (variable.source == Variable::Source::Float) value = floats[variable.index];
  return full(variable.shape, value, variable.dtype, variable.device);
}

}  // namespace vj
