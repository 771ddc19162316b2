#include "ops/transform/vmap.h"

#include <unordered_map>

#include "graph/reachable.h"
#include "graph/subgraph.h"
#include "ops/transform/trace.h"
#include "ops/transform/vmap_rules.h"

namespace vj {
namespace {

bool has_value_by_rule(const Node& node) {
  return node.kind() == Kind::Composite && node.op->vmap != nullptr;
}

// Gives the nodes that were made for `node` what is known of it besides its meaning.
void carry_over(const Node& node, Expr& made, uint64_t last_older_id) {
  if (node.stops_gradient) made = detach(made);
  if (made->id <= last_older_id) return;
  made->is_result |= node.is_result;
  made->lost.add(node.lost);
  if (node.origin == nullptr && !node.is_recomputed) return;
  const auto is_new = [&](const Edge& edge) { return edge.input->id > last_older_id; };
  for (Node* part : reachable(std::span(&made, 1), is_new)) {
    part->origin = node.origin;
    part->is_checked = node.is_checked;
    part->is_recomputed = node.is_recomputed;
  }
}

// For inputs that are new, but not batched.
Expr with_inputs(const MappedCall& m) {
  const Node& node = m.node;
  Exprs inputs = map_to_vector(m.inputs, &Mapped::value);
  if (node.kind() == Kind::Composite) inputs.push_back(m.value().value);
  Expr made = node.kind() == Kind::Call ? call(node, std::move(inputs))
                                        : make_node(NodeSpec(node), inputs, node.device);
  made->attachment = node.attachment;
  made->fault = node.fault;
  return made;
}

// Whether its sum over the items is the same op of its inputs' sums.
bool is_linear(const Node& node) {
  const auto is_of_floats = [](const Edge& edge) { return is_inexact(edge.input->dtype); };
  const Algebra algebra = node.op->algebra;
  return (node.kind() == Kind::View || algebra == Algebra::Add || algebra == Algebra::Cast) &&
         is_inexact(node.dtype) && !node.stops_gradient &&
         std::ranges::all_of(node.inputs, is_of_floats);
}

// While it lasts, nodes are made as `node` was.
class ModesOf {
 public:
  explicit ModesOf(const Node& node)
      : differentiable_(grad_enabled, std::ranges::any_of(node.inputs, &Edge::differentiable)),
        of_gradient_(in_backward, node.is_gradient) {}

 private:
  ScopedMode<bool> differentiable_, of_gradient_;
};

// The arguments are the whole batch, and the item's number.
Exprs item_gradient(const Backward& b) {
  const Expr numbers = lay_along(iota(b[0]->shape[0], b[0]->device), 0, b[0]->rank());
  return {where(equal(numbers, b[1]), b.seed, 0)};
}

constexpr Op kItem{"vmap", Kind::Composite, item_gradient};

}  // namespace

class Mapper {
 public:
  Mapper(const Batches& batches, int64_t size) : size_(size) {
    for (const auto& [node, values] : batches) {
      entries_[node.get()].own = values;
      oldest_ = std::min(oldest_, node->id);
    }
  }

  // A rule may call this again, for the value of its Composite.
  std::vector<Mapped> map(std::span<const Expr> nodes) {
    const auto is_needed = [&](const Edge& edge) {
      const Node& user = *edge.user;
      return is_open(user) && !(has_value_by_rule(user) && &edge == &user.inputs.back());
    };
    for (const Node* node : oldest_first(reachable(nodes, is_needed))) {
      if (!is_open(*node)) continue;
      Entry entry = entry_for(*node);
      entries_.emplace(node, std::move(entry));
    }
    return map_to_vector(nodes, [&](const Expr& node) { return find(node); });
  }

  // The sums over the items that rules give, and that follow from those. Null for other nodes.
  Exprs totals(const Exprs& nodes) {
    const auto passes = [&](const Edge& edge) {
      return is_open(*edge.user) && is_linear(*edge.user);
    };
    std::unordered_map<const Node*, Expr> found;
    const auto is_found = [&](const Edge& edge) {
      return found[edge.input.get()].get() != nullptr;
    };
    for (const Node* node : oldest_first(reachable(nodes, passes))) {
      if (node->op->vmap != nullptr && is_open(*node)) found[node] = total_by_rule(*node);
      if (!is_linear(*node) || std::ranges::none_of(node->inputs, is_found)) continue;
      const Exprs terms = map_to_vector(node->inputs, [&](const Edge& edge) {
        if (is_found(edge)) return found[edge.input.get()];
        return sum(stacked_items(map({&edge.input, 1}).front(), size_), {Dims{0}});
      });
      const ModesOf modes(*node);
      const uint64_t last_older_id = last_node_id();
      found[node] = make_node(NodeSpec(*node), terms);
      carry_over(*node, found[node], last_older_id);
    }
    return map_to_vector(nodes, [&](const Expr& node) { return found[node.get()]; });
  }

 private:
  struct Entry {
    Mapped own = {};                   // null if the node is kept
    std::vector<Mapped> outputs = {};  // in its place, from the rule of a multi-output op
  };

  bool is_open(const Node& node) const {
    return node.id >= oldest_ && !node.evaluated() && !entries_.contains(&node);
  }

  Mapped find(const Expr& node) const {
    const auto found = entries_.find(node.get());
    const bool is_new = found != entries_.end() && found->second.own.value;
    return is_new ? found->second.own : Mapped(node, false);
  }

  // Null unless it is a Result, and a rule has given its owner's outputs.
  const Mapped* output_for(const Node& node) const {
    if (node.kind() != Kind::Result || node.inputs.empty()) return nullptr;
    const auto owner = entries_.find(node.inputs[0].input.get());
    if (owner == entries_.end() || owner->second.outputs.empty()) return nullptr;
    return &owner->second.outputs.at(node.attributes.as<ResultAttributes>().index);
  }

  // That of a Result, or of the Composite that ops/multi_output.h makes of one.
  const Mapped* given_output(const Node& node) const {
    if (node.kind() != Kind::Composite) return output_for(node);
    const Node& first = *node.inputs[0].input;
    const Mapped* output = output_for(first);
    const bool wraps = output != nullptr && first.inputs[0].input->kind() == Kind::CustomGradient;
    return wraps ? output : nullptr;
  }

  Expr total_by_rule(const Node& node) {
    const Exprs inputs =
        inputs_between(node, 0, node.inputs.size() - (has_value_by_rule(node) ? 1 : 0));
    if (std::ranges::none_of(map(inputs), &Mapped::is_batched)) return {};
    Entry entry = entry_for(node, true);
    if (!entry.own.is_batched) return entry.own.value;
    entries_.emplace(&node, std::move(entry));
    return {};
  }

  Entry entry_for(const Node& node, bool wants_total = false) {
    if (const Mapped* output = given_output(node)) return {*output};
    MappedCall m{node, size_, {}, *this, wants_total};
    bool is_new = false, is_batched = false;
    for (const Edge& edge :
         std::span(node.inputs).first(node.inputs.size() - (has_value_by_rule(node) ? 1 : 0))) {
      const bool is_own_view = edge.input->is_operand && !edge.input->evaluated();
      const Expr& input = is_own_view ? edge.input->inputs[0].input : edge.input;
      const Mapped& mapped = m.inputs.emplace_back(find(input));
      is_new |= mapped.value.get() != input.get();
      is_batched |= mapped.is_batched;
    }
    if (!is_new) return {};
    if (node.kind() == Kind::Composite) m.inputs.resize(node.inputs.size() - 1);

    const ModesOf modes(node);
    const uint64_t last_older_id = last_node_id();
    Entry entry;
    if (!is_batched) {
      entry.own = {with_inputs(m), false};
    } else if (size_ == 0) {
      entry.own = no_items(m);
    } else if (node.op->vmap == nullptr) {
      entry.own = map_by_kind(m);
    } else if (node.op->multi_output) {
      entry.outputs = node.op->vmap(m);
    } else {
      entry.own = node.op->vmap(m).front();
    }
    if (entry.own.value) carry_over(node, entry.own.value, last_older_id);
    for (Mapped& output : entry.outputs) {
      if (output.value) carry_over(node, output.value, last_older_id);
    }
    return entry;
  }

  // An empty array that gives each input a gradient of zeros.
  static Expr no_items(const MappedCall& m) {
    const Node& node = m.node;
    Exprs inputs;
    for (const Mapped& input : m.inputs) inputs.push_back(to_device(input.value, node.device));
    if (inputs.empty()) return full(m.shape(), false, node.dtype, node.device);
    return constant_of(std::move(inputs), m.shape(), false, node.dtype);
  }

  int64_t size_;
  uint64_t oldest_ = UINT64_MAX;
  std::unordered_map<const Node*, Entry> entries_;
};

std::vector<Mapped> map_nodes(std::span<const Expr> results, const Batches& batches, int64_t size) {
  return Mapper(batches, size).map(results);
}

Exprs map_gradients(const Exprs& gradients, const std::vector<bool>& is_shared,
                    const Batches& batches, int64_t size) {
  Mapper mapper(batches, size);
  Exprs shared, found;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (is_shared[i]) shared.push_back(gradients[i]);
  }
  const Exprs totals = mapper.totals(shared);
  auto next = totals.begin();
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Expr total = is_shared[i] ? *next++ : Expr{};
    found.push_back(total ? total : stacked_items(mapper.map({&gradients[i], 1}).front(), size));
  }
  return found;
}

void add_indices(Batches& batches, const Trace& trace, int64_t size) {
  for (const Expr& index : trace.indices()) batches.emplace_back(index, iota(size, index->device));
}

Expr add_item(Batches& batches, const Expr& x) {
  const Expr number = make_placeholder(DType::Int64, {}, x->device);
  batches.emplace_back(number, iota(x->shape[0], x->device));
  Expr item = composite(kItem, {x, number}, {}, [&] {
    return make_placeholder(x->dtype, {x->shape.begin() + 1, x->shape.end()}, x->device);
  });
  batches.emplace_back(item, x);
  return item;
}

Expr stacked_items(const Mapped& x, int64_t size) {
  return x.is_batched ? x.value : broadcast_to(x.value, concatenated({{size}, x.value->shape}));
}

Expr fold_batch(const Expr& x, int axis, int64_t outer) {
  Shape split = x->shape, folded(x->shape.begin() + 1, x->shape.end());
  folded[axis] *= x->shape[0];
  if (outer == 1) return reshape(move_axis(x, 0, axis), std::move(folded));
  split[axis + 1] /= outer;
  split.insert(split.begin() + axis + 1, outer);
  return reshape(move_axis(reshape(x, std::move(split)), 0, axis + 1), std::move(folded));
}

Expr unfold_batch(const Expr& x, int64_t size, int axis, int64_t outer) {
  Shape split = x->shape, item = x->shape;
  item[axis] /= size;
  split[axis] = item[axis] / outer;
  split.insert(split.begin() + axis, size);
  if (outer == 1) return move_axis(reshape(x, std::move(split)), axis, 0);
  split.insert(split.begin() + axis, outer);
  return reshape(move_axis(reshape(x, std::move(split)), axis + 1, 0),
                 concatenated({{size}, item}));
}

Expr MappedCall::broadcastable(size_t i, size_t rank) const {
  const auto& [x, is_batched] = inputs[i];
  if (!is_batched) return x;
  Shape shape = x->shape;
  while (shape.size() <= rank) shape.insert(shape.begin() + 1, 1);
  return reshape(x, std::move(shape));
}

bool MappedCall::is_only_batched(size_t i) const {
  return inputs[i].is_batched && std::ranges::count(inputs, true, &Mapped::is_batched) == 1;
}

Mapped MappedCall::value() const { return mapper.map({&node.inputs.back().input, 1}).front(); }

}  // namespace vj
