// The rule for each kind of node, and those that ops share. Most nodes keep their op, whose
// gradient rule then serves the batch too.
#include "ops/transform/vmap_rules.h"

#include "ops/indexing/indices.h"
#include "ops/loops/control.h"
#include "ops/transform/mapped_gradient.h"

namespace vj {
namespace {

Expr batched_node(const MappedCall& m, const Exprs& inputs, Attributes attributes) {
  const Node& node = m.node;
  Expr made =
      make_node({node.op, node.dtype, m.shape(), std::move(attributes)}, inputs, node.device);
  made->fault = node.fault;
  return made;
}

Exprs stacked_inputs(const MappedCall& m) {
  return map_to_vector(m.inputs, [&](const Mapped& x) { return stacked_items(x, m.size); });
}

Expr map_elementwise(const MappedCall& m) {
  Exprs inputs;
  for (size_t i = 0; i < m.inputs.size(); ++i) inputs.push_back(m.broadcastable(i, m.node.rank()));
  if (m.node.kind() == Kind::Check) inputs[0] = m.stacked(0);
  return batched_node(m, inputs, m.node.attributes);
}

// The gradient of a broadcast needs the input's axes to line up with its own.
Expr map_view(const MappedCall& m) {
  if (m.node.attributes.empty()) return batched_node(m, {m[0].value}, {});
  const auto [offset, strides] = m.attributes<ViewAttributes>();
  return batched_node(
      m, {m.broadcastable(0, m.node.rank())},
      ViewAttributes{offset, concatenated({{m[0].value->size() / m.size}, strides})});
}

Expr map_gather(const MappedCall& m) {
  const GatherIndices at = GatherIndices::of(m, 1, m.node.shape, m[0].is_batched);
  return batched_node(m, chained({m[0].value}, at.indices), at.attributes());
}

Expr map_scatter(const MappedCall& m) {
  const Shape& updates = m.node.inputs[1].input->shape;
  const GatherIndices at = GatherIndices::of(m, 3, updates, true);
  return batched_node(
      m, chained({m.stacked(0), m.stacked(1), m.broadcastable(2, updates.size())}, at.indices),
      at.attributes());
}

Expr map_insert(const MappedCall& m) {
  InsertAttributes attributes;
  for (size_t i = 0; i < m.inputs.size(); ++i) {
    attributes.ranges.push_back({0, 1, m.size});
    for (const Range& range : slice_of(m.node, i)) attributes.ranges.push_back(range);
  }
  return batched_node(m, stacked_inputs(m), attributes);
}

Expr map_reduce(const MappedCall& m) {
  auto attributes = m.attributes<ReduceAttributes>();
  for (int64_t& axis : attributes.axes) ++axis;
  return batched_node(m, stacked_inputs(m), attributes);
}

Expr map_scan(const MappedCall& m) {
  auto attributes = m.attributes<ScanAttributes>();
  ++attributes.axis;
  return batched_node(m, stacked_inputs(m), attributes);
}

}  // namespace

Mapped map_by_kind(const MappedCall& m) {
  switch (m.node.kind()) {
    case Kind::Elementwise:
    case Kind::Check:
    case Kind::Transfer:
      return map_elementwise(m);
    case Kind::View:
      return map_view(m);
    case Kind::Composite:
      return map_composite(m).front();
    case Kind::Gather:
      return map_gather(m);
    case Kind::Scatter:
      return map_scatter(m);
    case Kind::Insert:
      return map_insert(m);
    case Kind::Reduce:
      return map_reduce(m);
    case Kind::Scan:
      return map_scan(m);
    case Kind::CustomGradient:
      return mapped_owner(m);
    case Kind::Result:
      return batched_node(m, {m[0].value}, m.node.attributes);
    case Kind::Data:
    case Kind::Constant:
    case Kind::Iota:
    case Kind::Call:
    case Kind::Collective:
      break;
  }
  return refuse_to_map(m).front();
}

// Each item needs a seed of its own, even if they all have one value.
std::vector<Mapped> map_composite(const MappedCall& m) {
  const Mapped value = m.value();
  if (!grad_enabled && !m.wants_total) return {{detach(value.value), value.is_batched}};
  const Expr values = stacked_items(value, m.size);
  if (m.node.op->gradient != pass_on) return {mapped_composite(m, values)};
  Exprs arguments = map_to_vector(m.inputs, &Mapped::value);
  arguments[0] = m.stacked(0);
  return {batched_node(m, chained(std::move(arguments), {values}), m.node.attributes)};
}

std::vector<Mapped> map_one_by_one(const MappedCall& m) {
  Exprs batched;
  for (const Mapped& x : m.inputs) {
    if (x.is_batched) batched.push_back(x.value);
  }
  std::vector<const Node*> results;
  for (const Edge* edge = m.node.op->multi_output ? m.node.users : nullptr; edge != nullptr;
       edge = edge->next)
    results.push_back(edge->user);
  const auto index_of = [](const Node* result) {
    return result->attributes.as<ResultAttributes>().index;
  };
  const auto step = [&](const Exprs& /*carries*/, const Exprs& items) {
    auto item = items.begin();
    const Expr made = call(m.node, map_to_vector(m.inputs, [&](const Mapped& x) {
                             return x.is_batched ? *item++ : x.value;
                           }));
    made->attachment = m.node.attachment;
    made->fault = m.node.fault;
    if (!m.node.op->multi_output) return Exprs{made};
    return map_to_vector(results, [&](const Node* result) {
      return make_result(made, index_of(result), result->dtype, result->shape);
    });
  };
  const Exprs stacks = scan_loop("vmap", step, {}, batched, m.size);
  std::vector<Mapped> outputs;
  for (size_t i = 0; i < stacks.size(); ++i) {
    const auto k = static_cast<size_t>(results.empty() ? 0 : index_of(results[i]));
    outputs.resize(std::max(outputs.size(), k + 1));
    outputs[k] = stacks[i];
  }
  return outputs;
}

std::vector<Mapped> map_rows(const MappedCall& m) {
  NodeSpec spec = m.node;
  spec.shape[0] *= m.size;
  const auto folded = [](const Expr& x) { return fold_batch(x, 0); };
  return {reshape(call(std::move(spec), map_to_vector(stacked_inputs(m), folded)), m.shape())};
}

std::vector<Mapped> refuse_to_map(const MappedCall& m) {
  fail(ErrorKind::Value, "vmap: {} cannot take mapped values; call it outside", m.node.op->name);
}

}  // namespace vj
