#include "ops/transform/mapped_gradient.h"

#include <map>

#include "graph/origin.h"
#include "graph/subgraph.h"
#include "ops/transform/trace.h"

namespace vj {
namespace {

// It refers to no node, so that jit can make the mapped node again over other inputs.
struct OriginalNode {
  NodeSpec spec;
  std::shared_ptr<const void> attachment;
  std::vector<bool> is_batched;  // for each input, but for a Composite's value
  int64_t size;
};

// The same array gets the same placeholder, since a rule may look for one input among the others.
Expr placeholder_in(Batches& batches, const Expr& x) {
  for (const auto& [placeholder, batch] : batches) {
    if (batch.get() == x.get()) return placeholder;
  }
  const Shape shape(x->shape.begin() + 1, x->shape.end());
  return batches.emplace_back(make_placeholder(x->dtype, shape, x->device), x).first;
}

// The original node, made again for one item.
Expr original_of(const Backward& b, const OriginalNode& original, Batches& batches) {
  Exprs inputs;
  for (size_t i = 0; i < original.is_batched.size(); ++i)
    inputs.push_back(original.is_batched[i] ? placeholder_in(batches, b[i]) : b[i]);
  const NodeSpec& spec = original.spec;
  if (spec.op->kind == Kind::Composite)
    inputs.push_back(make_placeholder(spec.dtype, spec.shape, b.output->device));
  Expr node = make_copy(spec, *b.output, inputs, b.output->device, true);
  node->attachment = original.attachment;
  batches.emplace_back(node, b.output);
  return node;
}

// The engine would take an axis that the gradient has gained for the batch axis.
Expr without_added_axes(const Expr& gradient, const Node& input) {
  if (gradient->rank() <= input.rank()) return gradient;
  return sum(widen(gradient), {all_axes(gradient->rank() - input.rank())});
}

Exprs mapped_gradient(const Backward& b) {
  const auto& original = *static_cast<const OriginalNode*>(b.output->attachment.get());
  Batches batches;
  Exprs gradients, given;
  std::vector<bool> is_shared;
  {
    const Trace trace("vmap");
    const Expr node = original_of(b, original, batches);
    const auto item = [&](const Expr& seed) { return seed ? placeholder_in(batches, seed) : seed; };
    std::vector<bool> wanted = b.wanted;
    wanted.resize(node->inputs.size());
    const ScopedMode<const Node*> differentiating(differentiated_node, node.get());
    gradients = node->op->gradient({node, item(b.seed), wanted, map_to_vector(b.seeds, item)});
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!wanted[i] || !gradients[i]) {
        gradients[i] = {};
        continue;
      }
      const Node& input = *node->inputs[i].input;
      is_shared.push_back(!original.is_batched[i]);
      given.push_back(original.is_batched[i] ? without_added_axes(gradients[i], input)
                                             : gradients[i]);
    }
    add_indices(batches, trace, original.size);
  }
  const Exprs mapped = map_gradients(given, is_shared, batches, original.size);
  auto next = mapped.begin();
  for (Expr& gradient : gradients) {
    if (gradient) gradient = *next++;
  }
  return gradients;
}

// It has the original's name, for plans and errors.
const Op& mapped_op(const Op& op) {
  static auto* ops = new std::map<const Op*, Op>;  // outlives every node
  if (op.gradient == mapped_gradient) return op;
  const Op mapped{.name = op.name,
                  .kind = op.kind,
                  .gradient = mapped_gradient,
                  .multi_output = op.multi_output};
  return ops->try_emplace(&op, mapped).first->second;
}

Expr with_mapped_gradient(const MappedCall& m, Shape shape, const Exprs& value) {
  const Node& node = m.node;
  Expr made = make_node({&mapped_op(*node.op), node.dtype, std::move(shape), {}, node.saved},
                        chained(map_to_vector(m.inputs, &Mapped::value), value), node.device);
  made->attachment = std::make_shared<const OriginalNode>(
      OriginalNode{node, node.attachment, map_to_vector(m.inputs, &Mapped::is_batched), m.size});
  return made;
}

}  // namespace

Expr mapped_composite(const MappedCall& m, const Expr& value) {
  return with_mapped_gradient(m, m.shape(), {value});
}

Expr mapped_owner(const MappedCall& m) { return with_mapped_gradient(m, m.node.shape, {}); }

}  // namespace vj
