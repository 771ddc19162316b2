#include "ops/joint.h"

namespace vj {
namespace {

Expr make_result(const Expr& whole, int64_t k, const Expr& value) {
  if (!is_inexact(value->dtype)) return value;
  const Op& op = static_cast<const JointOp*>(whole->op)->result;
  return make_node({&op, value->dtype, value->shape, {k}}, {whole, value}, value->device);
}

Exprs inputs_between(const Node& node, size_t first, size_t last) {
  Exprs inputs;
  for (size_t i = first; i < last; ++i) inputs.push_back(node.inputs[i].input);
  return inputs;
}

}  // namespace

Exprs joint(const JointOp& op, JointCall call, Exprs values) {
  const auto is_differentiable = [](const Expr& x) { return is_inexact(x->dtype); };
  if (!grad_enabled || std::ranges::none_of(call.arguments, is_differentiable)) return values;
  call.params.insert(call.params.begin(), std::ssize(call.arguments));
  Exprs inputs = std::move(call.arguments);
  inputs.insert(inputs.end(), call.saved.begin(), call.saved.end());
  const Expr whole =
      make_node({&op, DType::Float32, {}, std::move(call.params)}, inputs, inputs.front()->device);
  whole->attachment = std::move(call.attachment);
  for (int64_t k = 0; k < std::ssize(values); ++k) values[k] = make_result(whole, k, values[k]);
  return values;
}

Exprs arguments_of(const Backward& b) { return inputs_between(*b.output, 0, b.output->params[0]); }

Exprs saved_of(const Backward& b) {
  return inputs_between(*b.output, b.output->params[0], b.output->inputs.size());
}

// One that is still in use may have its value by now, or be about to get it.
Expr result_of(const Backward& b, int64_t k, const Expr& value) {
  for (const Edge* edge = b.output->users; edge != nullptr; edge = edge->next) {
    if (edge->user->params[0] == k) return Expr(edge->user);
  }
  return make_result(b.output, k, value);
}

}  // namespace vj
