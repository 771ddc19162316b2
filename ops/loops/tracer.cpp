#include "ops/loops/tracer.h"

#include <unordered_map>

#include "graph/reachable.h"
#include "ops/products/products.h"

namespace vj {
namespace {

constexpr int64_t kSmallInvariant = 1 << 16;  // elements, which are stored however they are made
constexpr int64_t kLeastExpansion = 4;
constexpr int64_t kTinySide = 32;  // of a product that one thread may compute
// Of a cheap body: in all, or else for each element that it gives.
constexpr double kCheapWork = 1 << 20, kCheapWorkOfElement = 256;

// What a node of a body changes with.
enum class Varies : uint8_t { Never, WithSlices, WithCarries };

// Sorts the nodes that a trace has made into those of the body, and those that it reads.
class BodyFinder {
 public:
  BodyFinder(const Exprs& carries, const Exprs& slices, const Exprs& results,
             uint64_t last_older_id, bool always_runs)
      : last_older_id_(last_older_id), always_runs_(always_runs) {
    for (const Expr& x : carries) facts_[x.get()] = {Varies::WithCarries};
    for (const Expr& x : slices) facts_[x.get()] = {Varies::WithSlices, x->size(), true};
    const auto from_made = [&](const Edge& edge) { return is_made(*edge.user); };
    for (const Node* node : oldest_first(reachable(results, from_made))) {
      if (is_made(*node)) facts_.emplace(node, facts_of(*node));
    }
  }

  // Whether it only rearranges a slice.
  bool views_slice(const Node& node) const { return find(node).is_view_of_slice; }

  // What is better done for all the steps at once: products with a matrix that they share, and
  // lookups in a table whose gradient would be as large at each step.
  Exprs joined_nodes(const Exprs& results, int64_t most_stored) const {
    const auto suits = [&](const Node& node) {
      if (find(node).varies != Varies::WithSlices || find(node).largest > most_stored) return false;
      const auto is_shared = [&](int i) {
        return find(*node.inputs[i].input).varies == Varies::Never;
      };
      const Node& left = *node.inputs[0].input;
      if (node.kind() == Kind::Gather)
        return is_shared(0) && node.inputs[0].differentiable() &&
               left.size() > kLeastExpansion * node.size();
      return is_matmul(node) && (is_shared(0) || is_shared(1)) &&
             node.shape[is_shared(1) ? 1 : 2] <= kMaxJoinedProductSide &&
             std::max(left.shape[2], node.shape[is_shared(1) ? 2 : 1]) > kTinySide;
    };
    Exprs found;
    for (Node* node : reachable(results, [&](const Edge& edge) {
           return is_made(*edge.user) && !suits(*edge.user);
         })) {
      if (is_made(*node) && suits(*node)) found.emplace_back(node);
    }
    return found;
  }

  // It is now given from outside.
  void cut_at(const Expr& node) { cuts_.insert(node.get()); }

  struct Parts {
    std::vector<const Node*> own;
    Exprs wholes;
    std::set<const Node*> given;  // the carries, slices and cuts that it uses
  };

  Parts parts(const Exprs& results) const {
    const auto is_own = [&](const Node& node) {
      return is_made(node) && !cuts_.contains(&node) &&
             (find(node).varies != Varies::Never || find(node).stays);
    };
    Parts parts;
    for (Node* node :
         oldest_first(reachable(results, [&](const Edge& edge) { return is_own(*edge.user); }))) {
      if (is_own(*node)) {
        parts.own.push_back(node);
      } else if (find(*node).varies == Varies::Never) {
        parts.wholes.emplace_back(node);
      } else {
        parts.given.insert(node);
      }
    }
    return parts;
  }

 private:
  struct Facts {
    Varies varies = Varies::Never;
    // If it varies, the size of the largest such node below it. Otherwise that of the largest array
    // that it would be computed from.
    int64_t largest = 0;
    bool is_view_of_slice = false;
    bool stays = false;  // in the body, though it never varies
  };

  bool is_made(const Node& node) const {
    return node.id > last_older_id_ && !node.evaluated() && node.kind() != Kind::Data &&
           node.kind() != Kind::Constant;
  }

  Facts find(const Node& node) const {
    const auto found = facts_.find(&node);
    if (found != facts_.end()) return found->second;
    return {Varies::Never, node.kind() == Kind::Constant ? 0 : node.size()};
  }

  Facts facts_of(const Node& node) const {
    Facts facts;
    for (const Edge& edge : node.inputs)
      facts.varies = std::max(facts.varies, find(*edge.input).varies);
    for (const Edge& edge : node.inputs) {
      const Facts input = find(*edge.input);
      if (input.varies == facts.varies) facts.largest = std::max(facts.largest, input.largest);
    }
    if (facts.varies != Varies::Never) {
      facts.largest = std::max(facts.largest, node.size());
      facts.is_view_of_slice = node.kind() == Kind::View && views_slice(*node.inputs[0].input);
    } else if (!(facts.stays = stays(node, facts.largest))) {
      facts.largest = node.size();
    }
    return facts;
  }

  // A body that may never run must raise no error, and put no NaN in a gradient. Of any other, only
  // what is free or would take much memory stays.
  bool stays(const Node& node, int64_t largest) const {
    const Kind kind = node.kind();
    if (node.op->memoised || kind == Kind::Transfer) return false;
    if (kind == Kind::View) {
      const Node& input = *node.inputs[0].input;
      return node.size() >= input.size() || (!always_runs_ && find(input).stays);
    }
    if (!always_runs_ || (kind == Kind::Composite && node.op->algebra != Algebra::Opaque))
      return true;
    return (kind == Kind::Elementwise || kind == Kind::Iota || kind == Kind::Reduce) &&
           node.size() > std::max(kSmallInvariant, kLeastExpansion * largest);
  }

  uint64_t last_older_id_;
  bool always_runs_;
  std::unordered_map<const Node*, Facts> facts_;
  std::set<const Node*> cuts_;
};

bool is_cheap(const std::vector<const Node*>& nodes, const Exprs& results) {
  if (flags.check_nan) return false;  // which would see the values that are dropped
  double work = 0, given = 0;
  for (const Node* node : nodes) {
    const Kind kind = node->kind();
    if (kind == Kind::Call || kind == Kind::Scatter || node->fault) return false;
    if (!node->is_view()) work += static_cast<double>(node->size()) * node->op->cost;
  }
  for (const Expr& result : results) given += static_cast<double>(result->size());
  return work <= std::max(kCheapWork, kCheapWorkOfElement * given);
}

bool can_fail(const Node* node) {
  return node->fault || node->attributes.holds<StepLoopAttributes>() || flags.check_nan;
}

std::vector<NodeSpec> specs_of(const Exprs& nodes) {
  return map_to_vector(nodes, [](const Expr& x) { return NodeSpec{x->op, x->dtype, x->shape}; });
}

// Each gives the first of them that is the same view of the same array, as p[0] is each time that
// it is written. So its gradient is one total.
Exprs first_equal_views(const Exprs& wholes, uint64_t last_older_id) {
  std::map<Dims, Expr> firsts;
  return map_to_vector(wholes, [&](const Expr& x) {
    Dims key;
    const Node* node = x.get();
    for (; node->id > last_older_id && node->kind() == Kind::View && !node->evaluated();
         node = node->inputs[0].input.get()) {
      key.insert(key.end(),
                 {reinterpret_cast<intptr_t>(node->op), node->inputs[0].differentiable() ? 1 : 0});
      for (const Dims* part : {&node->shape, &node->attributes.words()})
        key.push_back(std::ssize(*part)), key.append(part->begin(), part->end());
    }
    key.push_back(reinterpret_cast<intptr_t>(node));
    return firsts.try_emplace(std::move(key), x).first->second;
  });
}

// The `results`, made again with other nodes in the place of some placeholders.
Exprs with_replaced(const Exprs& results, const Batches& replaced, uint64_t last_older_id) {
  Exprs inputs = map_to_vector(replaced, &Batches::value_type::first);
  std::set<const Node*> changed;
  for (const Expr& x : inputs) changed.insert(x.get());
  Exprs given = map_to_vector(replaced, &Batches::value_type::second);
  const auto from_made = [&](const Edge& edge) { return edge.user->id > last_older_id; };
  for (Node* node : oldest_first(reachable(results, from_made))) {
    if (std::ranges::any_of(node->inputs,
                            [&](const Edge& edge) { return changed.contains(edge.input.get()); }))
      changed.insert(node);
    if (!changed.contains(node)) inputs.emplace_back(node), given.emplace_back(node);
  }
  return Subgraph(inputs, results, 0).instantiate(given);
}

Exprs for_all_steps(const Exprs& nodes, const Exprs& slices, const Exprs& arrays, int64_t length) {
  Batches batches;
  for (size_t i = 0; i < slices.size(); ++i) batches.emplace_back(slices[i], arrays[i]);
  return map_to_vector(map_nodes(nodes, batches, length),
                       [&](const Mapped& x) { return stacked_items(x, length); });
}

}  // namespace

LoopTracer::LoopTracer(std::string_view name, LoopSteps steps, Expr count)
    : name_(name), loop_{.steps = steps, .count = std::move(count)} {
  trace_.emplace(name, /*repeats=*/steps.length != 1);
}

Expr LoopTracer::add_carry(const Expr& first) {
  loop_.carries.push_back(first);
  return carries_.emplace_back(make_placeholder(*first));
}

Expr LoopTracer::add_slice(const Expr& array) {
  loop_.slices.push_back(array);
  return slices_.emplace_back(placeholder_for_slice(*array));
}

int64_t LoopTracer::given_size() const {
  int64_t size = 0;
  for (const Expr& x : chained(carries_, slices_)) size += x->size();
  return size;
}

TracedLoop LoopTracer::finish(Exprs carries, const Exprs& rows) && {
  const uint64_t last_older_id = trace_.value().last_older_id();
  for (const Expr& index : trace_.value().indices()) {
    loop_.carries.push_back(full_like(index, 0));
    carries_.push_back(index);
    carries.push_back(index + 1);
  }
  trace_.reset();
  Exprs results = chained(carries, rows);
  if (!unchanged_.empty()) results = with_replaced(results, unchanged_, last_older_id);
  const bool always_runs = loop_.steps.kind == LoopSteps::Kind::Fixed;
  BodyFinder finder(carries_, slices_, results, last_older_id, always_runs);
  if (always_runs && loop_.steps.length > 1) {
    const Exprs joined = finder.joined_nodes(results, kMaxStoredPerGiven * given_size());
    const Exprs arrays = for_all_steps(joined, slices_, loop_.slices, loop_.steps.length);
    loop_.slices = chained(loop_.slices, arrays), slices_ = chained(slices_, joined);
    for (const Expr& node : joined) finder.cut_at(node);
  }

  BodyFinder::Parts parts = finder.parts(results);
  loop_.device = results.front()->device;
  for (const Node* node : parts.own) {
    if (node->kind() == Kind::Collective)
      fail(ErrorKind::Value, "{}: the function cannot exchange values with other ranks", name_);
    for (const Edge& edge : node->inputs)
      check_same_device(name_, loop_.device, edge.input->device);
  }
  for (const Expr& result : results) check_same_device(name_, loop_.device, result->device);
  Exprs inputs = carries_, arrays;
  for (size_t i = 0; i < slices_.size(); ++i) {
    if (parts.given.contains(slices_[i].get()))
      inputs.push_back(slices_[i]), arrays.push_back(loop_.slices[i]);
  }
  loop_.slices = std::move(arrays);
  Subgraph graph(chained(inputs, parts.wholes), results, 0);
  const Exprs firsts = first_equal_views(parts.wholes, last_older_id);
  for (size_t i = 0; i < firsts.size(); ++i) {
    if (firsts[i].get() == parts.wholes[i].get()) loop_.wholes.push_back(firsts[i]);
  }
  if (loop_.wholes.size() < firsts.size())
    graph = Subgraph(chained(inputs, loop_.wholes), graph.instantiate(chained(inputs, firsts)), 0);
  loop_.body = std::make_shared<const LoopBody>(
      LoopBody{std::move(graph), specs_of(carries_), specs_of(rows), loop_.slices.size(),
               is_cheap(parts.own, results), std::ranges::any_of(parts.own, can_fail)});
  return std::move(loop_);
}

// In Python's loop, a gradient that a step takes would go back through the earlier steps. What the
// placeholders stand for joins its outputs, for the loops around this one to test too.
void LoopTracer::check_gradients(const Exprs& next) const {
  const Exprs given = chained(carries_, slices_);
  for (const auto& [outputs, targets] : trace_.value().gradients()) {
    Exprs earlier;
    std::vector<bool> is_reached(given.size());
    for (Exprs left = *outputs; !left.empty();) {
      const Exprs reached = ancestors(std::exchange(left, {}), given);
      for (size_t i = 0; i < given.size(); ++i) {
        if (is_reached[i] || !std::ranges::binary_search(reached, given[i]->id, {}, &Node::id))
          continue;
        is_reached[i] = true;
        if (i < next.size()) left.push_back(next[i]);
        earlier.push_back(i < next.size() ? loop_.carries[i] : loop_.slices[i - next.size()]);
      }
      earlier = chained(earlier, left);
    }
    if (may_derive_from(map_to_vector(earlier, identity), targets)) {
      fail(ErrorKind::Grad,
           "{}: a step takes the gradient for a Var from outside it, which its carry or its x may "
           "derive from. Detach that, or pass the Var to a function made by vj.value_and_grad",
           name_);
    }
    *outputs = chained(*outputs, earlier);
  }
}

// A carry that is returned as it came is read like any other array. A row that only rearranges a
// slice is a view of that array, and equal rows are stored once.
Exprs LoopTracer::run(const Exprs& carries, const Exprs& rows, Runner run_traced) && {
  check_gradients(carries);
  const int64_t length = loop_.steps.length;
  const bool always_runs = loop_.steps.kind == LoopSteps::Kind::Fixed;
  const BodyFinder finder(carries_, slices_, rows, trace_.value().last_older_id(), always_runs);
  Exprs last_carries(carries.size()), changed, all_rows(rows.size()), stored;
  for (size_t c = carries.size(); c-- > 0;) {
    if (carries[c].get() != carries_[c].get()) continue;
    const auto at = static_cast<std::ptrdiff_t>(c);
    unchanged_.emplace_back(carries_[c], last_carries[c] = loop_.carries[c]);
    carries_.erase(carries_.begin() + at), loop_.carries.erase(loop_.carries.begin() + at);
  }
  for (size_t c = 0; c < carries.size(); ++c) {
    if (!last_carries[c]) changed.push_back(carries[c]);
  }
  std::vector<size_t> places(rows.size());
  for (size_t r = 0; r < rows.size(); ++r) {
    if (always_runs && finder.views_slice(*rows[r])) {
      all_rows[r] = for_all_steps({rows[r]}, slices_, loop_.slices, length).front();
      continue;
    }
    places[r] = std::ranges::find(stored, beneath_reshapes(*rows[r]),
                                  [](const Expr& x) { return beneath_reshapes(*x); }) -
                stored.begin();
    if (places[r] == stored.size()) stored.push_back(rows[r]);
  }
  if (changed.empty() && stored.empty()) return trace_.reset(), chained(last_carries, all_rows);
  const Exprs outputs = run_traced(std::move(*this).finish(changed, stored));
  auto next = outputs.begin();
  for (Expr& carry : last_carries) carry = carry ? carry : *next++;
  for (size_t r = 0; r < rows.size(); ++r) {
    if (!all_rows[r])
      all_rows[r] = reshape(outputs[outputs.size() - stored.size() + places[r]],
                            concatenated({{length}, rows[r]->shape}));
  }
  return chained(last_carries, all_rows);
}

const Node* beneath_reshapes(const Node& x) {
  const Node* node = &x;
  while (node->kind() == Kind::View && !node->inputs.empty() && node->inputs[0].differentiable() &&
         node->size() == node->inputs[0].input->size() &&
         is_row_major(node->shape, view_map(*node).strides))
    node = node->inputs[0].input.get();
  return node;
}

}  // namespace vj
