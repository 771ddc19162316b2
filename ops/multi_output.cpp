#include "ops/multi_output.h"

namespace vj {
namespace {

Expr as_output(const Expr& owner, int64_t k, const Expr& value) {
  if (!is_inexact(value->dtype)) return value;
  const Op& op = static_cast<const MultiOutputOp*>(owner->op)->value;
  return make_node({&op, value->dtype, value->shape},
                   {make_result(owner, k, value->dtype, value->shape), value}, value->device);
}

size_t argument_count(const Node& node) { return node.inputs.size() - node.saved; }

}  // namespace

Exprs multi_output(const MultiOutputOp& op, MultiOutputCall call, Exprs values) {
  const auto is_differentiable = [](const Expr& x) { return is_inexact(x->dtype); };
  if (!grad_enabled || std::ranges::none_of(call.arguments, is_differentiable)) return values;
  const Exprs inputs = chained(std::move(call.arguments), call.saved);
  const Expr owner = make_node(
      {&op, call.dtype, {}, std::move(call.attributes), static_cast<int>(call.saved.size())},
      inputs, inputs.front()->device);
  owner->attachment = std::move(call.attachment);
  for (int64_t k = 0; k < std::ssize(values); ++k) values[k] = as_output(owner, k, values[k]);
  return values;
}

Exprs arguments_of(const Backward& b) {
  return inputs_between(*b.output, 0, argument_count(*b.output));
}

Exprs saved_of(const Backward& b) {
  return inputs_between(*b.output, argument_count(*b.output), b.output->inputs.size());
}

// One that is still in use may have its value by now, or be about to get it.
Expr result_of(const Backward& b, int64_t k, const Expr& value) {
  for (const Edge* edge = b.output->users; edge != nullptr; edge = edge->next) {
    const Node& result = *edge->user;
    if (result.attributes.as<ResultAttributes>().index == k && result.users != nullptr)
      return Expr(result.users->user);
  }
  return as_output(b.output, k, value);
}

}  // namespace vj
