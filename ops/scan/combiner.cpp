#include "ops/scan/combiner.h"

#include <map>

#include "codegen/monoid.h"
#include "graph/reachable.h"
#include "ops/recording.h"

namespace vj {
namespace {

constexpr size_t kMaxJoinNodes = 2048;  // a kernel has dozens of copies of each

// Sorts the nodes that a traced function made into those that belong to it, and its parameters.
class JoinGraph {
 public:
  JoinGraph(const Exprs& placeholders, const Exprs& results) : shape_(placeholders.front()->shape) {
    for (const Expr& node : placeholders) origins_[node.get()] = Origin::Argument;
    const auto is_made = [&](const Node* node) { return node->id > placeholders.back()->id; };
    const auto from_made = [&](const Edge& edge) { return is_made(edge.user); };
    for (const Node* node : oldest_first(reachable(results, from_made))) {
      if (is_made(node)) origins_[node] = classify(*node);
    }
    find_parameters(results);

    const auto gives_value = [&](const Edge& edge) {
      return origin(*edge.user) != Origin::Outside && &edge >= edge.user->value_inputs().data();
    };
    const std::vector<Node*> needed = oldest_first(reachable(results, gives_value));
    for (const Node* node : needed) {
      if (!is_made(node) || origin(*node) == Origin::Outside) continue;
      if (origin(*node) == Origin::Argument) check_elementwise(*node);
      steps.push_back(node);
    }
    for (int p = 0; p < std::ssize(parameters); ++p) {
      if (std::ranges::count(needed, parameters[p].get()) > 0) carried.push_back(p);
    }
  }

  Exprs parameters;
  std::vector<int> carried;  // those that the values need, and not just the gradients
  std::vector<const Node*> steps;

 private:
  enum class Origin : uint8_t { Outside, Literal, Argument };

  // Depth first. Their order is that of the state's fields.
  void find_parameters(Exprs stack) {
    for (const uint64_t visit = next_visit(); !stack.empty();) {
      const Expr node = std::move(stack.back());
      stack.pop_back();
      if (std::exchange(node->visit, visit) == visit) continue;
      if (origin(*node) == Origin::Outside) {
        parameters.push_back(node);
      } else {
        for (const Edge& edge : node->inputs) stack.push_back(edge.input);
      }
    }
  }

  Origin origin(const Node& node) const {
    const auto found = origins_.find(&node);
    return found == origins_.end() ? Origin::Outside : found->second;
  }

  Origin classify(const Node& node) const {
    const auto has = [&](Origin wanted) {
      return std::ranges::any_of(node.inputs,
                                 [&](const Edge& edge) { return origin(*edge.input) == wanted; });
    };
    if (has(Origin::Argument)) return Origin::Argument;
    const bool changes_by_call =
        recording != nullptr && std::ranges::count(recording->nodes, &node, &Expr::get) > 0;
    const Kind kind = node.kind();
    const bool uniform = kind == Kind::Constant || kind == Kind::Elementwise || kind == Kind::View;
    return uniform && !changes_by_call && !has(Origin::Outside) ? Origin::Literal : Origin::Outside;
  }

  void check_elementwise(const Node& node) const {
    const Kind kind = node.kind();
    if (kind != Kind::Elementwise && !node.keeps_positions()) {
      fail(ErrorKind::Value, "associative_scan: combine must be elementwise, but it uses {}",
           node.op->name);
    }
    if (node.shape != shape_) {
      fail(ErrorKind::Value,
           "associative_scan: combine must keep the shape {}, but its {} gives {}",
           to_string(shape_), node.op->name, to_string(node.shape));
    }
  }

  Shape shape_;
  std::map<const Node*, Origin> origins_;
};

const Op& op_for(const MonoidSource& source) {
  static auto* ops = new std::map<const MonoidSource*, Op>;
  const Op op{.name = "associative_scan",
              .kind = Kind::Scan,
              .formula = source.name,
              .multi_output = true,
              .state = {source.definition, source.bytes}};
  return ops->try_emplace(&source, op).first->second;
}

}  // namespace

Combiner::Combiner(const Join& join, const Exprs& xs, int axis, Exprs& parameters) {
  Exprs left, right, results;
  for (const Expr& x : xs) left.push_back(make_placeholder(*x));
  for (const Expr& x : xs) right.push_back(make_placeholder(*x));
  {
    const ScopedMode unread(is_recording, true);
    results = join(left, right);
  }
  JoinGraph traced(chained(left, right), results);
  if (traced.steps.size() > kMaxJoinNodes) {
    fail(ErrorKind::Value, "associative_scan: combine has {} ops; the limit is {}",
         traced.steps.size(), kMaxJoinNodes);
  }

  Exprs carried;
  const Shape& shape = xs.front()->shape;
  for (const int p : traced.carried) {
    const Shape& own = carried.emplace_back(traced.parameters[p])->shape;
    if (shape[axis] < 2 || broadcast_strides(own, shape)[axis] == 0) continue;
    fail(ErrorKind::Value,
         "associative_scan: combine uses an array of shape {}, which varies along axis {} of {}; "
         "put it among xs",
         to_string(own), axis, to_string(shape));
  }
  const MonoidSource& source = write_monoid({left, right, results, carried, traced.steps});
  if (source.bytes <= kMaxStateBytes) monoid_ = &op_for(source);
  carried_ = std::move(traced.carried);
  parameters = std::move(traced.parameters);
  graph_.emplace(chained(left, right, parameters), results, 0);
}

Exprs Combiner::scan(Exprs xs, const Exprs& parameters, const ScanAxis& direction) const {
  const ScopedMode mode(grad_enabled, false);
  if (monoid_ == nullptr) return scan_by_doubling(std::move(xs), parameters, direction);
  Exprs inputs = xs;
  for (const int p : carried_) inputs.push_back(broadcast_to(parameters[p], xs.front()->shape));
  const Expr tuple = make_node({monoid_, DType::Bool, xs.front()->shape, direction}, inputs);
  for (int64_t k = 0; k < std::ssize(xs); ++k)
    xs[k] = make_result(tuple, k, xs[k]->dtype, xs[k]->shape);
  return xs;
}

// In a logarithmic number of passes.
Exprs Combiner::scan_by_doubling(Exprs xs, const Exprs& parameters,
                                 const ScanAxis& direction) const {
  for (int64_t steps = 1; steps < xs.front()->shape[direction.axis]; steps *= 2) {
    Exprs earlier = map_to_vector(xs, [&](const Expr& x) { return direction.lag(x, steps); });
    const Exprs joined = apply(chained(std::move(earlier), xs, parameters));
    const Expr done = direction.is_early(xs.front(), steps);
    for (size_t k = 0; k < xs.size(); ++k) xs[k] = where(done, xs[k], joined[k]);
  }
  if (!direction.exclusive) return xs;
  for (Expr& x : xs) x = direction.delay(x, 1, false);
  return xs;
}

}  // namespace vj
