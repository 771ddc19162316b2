#include "ops/loops/control.h"

#include <cmath>

#include "graph/reachable.h"
#include "ops/loops/tracer.h"

namespace vj {
namespace {

constexpr int64_t kLeastCheckpointedSteps = 8;

Exprs part_of(const Exprs& all, size_t first, size_t end) {
  return {all.begin() + static_cast<std::ptrdiff_t>(first),
          all.begin() + static_cast<std::ptrdiff_t>(end)};
}

// About the square root, and a divisor if one is near.
int64_t steps_between_checkpoints(int64_t length) {
  const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
  for (int64_t steps = root; 2 * steps > root; --steps) {
    if (length % steps == 0) return steps;
  }
  return root;
}

TracedLoop with_steps(TracedLoop loop, Exprs carries, Exprs slices, int64_t length) {
  loop.carries = std::move(carries), loop.slices = std::move(slices), loop.steps.length = length;
  return loop;
}

// A loop of loops, and one more for the steps that are left. The gradient of the outer one stores
// its own carries, and computes each inner one again.
Exprs run_with_checkpoints(const TracedLoop& loop) {
  const int64_t length = loop.steps.length, inner = steps_between_checkpoints(length);
  const int64_t outer = length / inner, left = length % inner;
  const bool reverse = loop.steps.reverse;
  const size_t carries = loop.carries.size();
  const auto slices = [&](int64_t first, int64_t count) {
    return map_to_vector(loop.slices, [&](const Expr& x) { return slice(x, 0, first, count); });
  };
  const Exprs groups = map_to_vector(slices(reverse ? left : 0, outer * inner),
                                     [&](const Expr& x) { return unfold_batch(x, outer, 0); });
  Exprs outputs = scan_loop(
      "scan",
      [&](const Exprs& own, const Exprs& xs) { return run_loop(with_steps(loop, own, xs, inner)); },
      loop.carries, groups, outer, reverse);
  for (Expr& rows : std::span(outputs).subspan(carries)) rows = fold_batch(rows, 0);
  if (left == 0) return outputs;
  Exprs all = run_loop(with_steps(loop, part_of(outputs, 0, carries),
                                  slices(reverse ? 0 : outer * inner, left), left));
  for (size_t r = carries; r < all.size(); ++r)
    all[r] = concat(reverse ? Exprs{all[r], outputs[r]} : Exprs{outputs[r], all[r]}, 0);
  return all;
}

// A loop with no limit might never end after a bad index, and so never raise it. A Check passes by
// a bool, or else below a limit.
Expr unless_faulty(Expr goes_on, const Exprs& carries, uint64_t last_older_id) {
  const auto is_made = [&](const Node& node) {
    return node.id > last_older_id && !node.op->memoised;
  };
  const auto from_made = [&](const Edge& edge) { return is_made(*edge.user); };
  for (const Node* node : reachable(chained({goes_on}, carries), from_made)) {
    if (!is_made(*node) || node->kind() != Kind::Check || node->fault->kind == ErrorKind::Warning)
      continue;
    const Expr &value = node->inputs[0].input, &bound = node->inputs[1].input;
    const bool is_flag = bound->dtype == DType::Bool;
    goes_on =
        goes_on &
        all(is_flag ? bound : binary("greater_equal", value, 0) & binary("less", value, bound), {});
  }
  return goes_on;
}

// A loop of one step or none, whose carries are the results. Unset if there are none.
std::optional<TracedLoop> trace_branch(const Expr& is_taken, const std::function<Exprs()>& branch) {
  LoopTracer tracer("cond", {LoopSteps::Kind::Counted, 1}, cast(is_taken, DType::Int64));
  const Exprs results = branch();
  if (results.empty()) return std::nullopt;
  for (const Expr& result : results) tracer.add_carry(full_like(result, false));
  return std::move(tracer).finish(results, {});
}

Exprs run_anyway(const TracedLoop& branch, const Expr& is_taken) {
  const Exprs wholes =
      map_to_vector(branch.wholes, [&](const Expr& x) { return gated(x, is_taken); });
  return branch.body->graph.instantiate(chained(branch.carries, wholes));
}

}  // namespace

Exprs scan_loop(std::string_view name, const std::function<Exprs(const Exprs&, const Exprs&)>& f,
                const Exprs& init, const Exprs& xs, int64_t length, bool reverse,
                bool checkpoints) {
  LoopTracer tracer(name, {LoopSteps::Kind::Fixed, length, reverse});
  const Exprs carries = map_to_vector(init, [&](const Expr& x) { return tracer.add_carry(x); });
  const Exprs results =
      f(carries, map_to_vector(xs, [&](const Expr& x) { return tracer.add_slice(x); }));
  const Exprs next = part_of(results, 0, init.size()),
              rows = part_of(results, init.size(), results.size());
  if (checkpoints && grad_enabled && length >= kLeastCheckpointedSteps)
    return std::move(tracer).run(next, rows, run_with_checkpoints);
  return std::move(tracer).run(next, rows);
}

Exprs while_loop(const std::function<Expr(const Exprs&)>& holds,
                 const std::function<Exprs(const Exprs&)>& step, const Exprs& init,
                 std::optional<int64_t> max_steps) {
  Expr starts;
  {
    const Trace trace("while_loop", /*repeats=*/false);
    starts = holds(init);
  }
  LoopTracer tracer("while_loop", {LoopSteps::Kind::While, max_steps.value_or(kUnbounded)});
  const uint64_t last_older_id = tracer.add_carry(starts)->id;
  const Expr steps = tracer.add_carry(full({}, 0, DType::Int64, starts->device)) + 1;
  const Exprs next = step(map_to_vector(init, [&](const Expr& x) { return tracer.add_carry(x); }));
  const Expr goes_on = max_steps ? holds(next) & binary("less", steps, *max_steps)
                                 : unless_faulty(holds(next), next, last_older_id);
  const Exprs outputs = std::move(tracer).run(chained({goes_on, steps}, next), {});
  return part_of(outputs, 2, outputs.size());
}

// A cheap branch is computed whether or not it is taken, and so fuses with its neighbours.
Exprs cond(const Expr& pred, const std::function<Exprs()>& if_true,
           const std::function<Exprs()>& if_false) {
  const Expr otherwise = negation(pred);
  std::optional<TracedLoop> first = trace_branch(pred, if_true),
                            second = trace_branch(otherwise, if_false);
  if (!first || !second) return {};
  check_same_device("cond", pred->device, first->device);
  if (second->body->is_cheap && !first->body->is_cheap) {
    first->carries = run_anyway(*second, otherwise);
    return run_loop(*first);
  }
  const Exprs of_first = first->body->is_cheap ? run_anyway(*first, pred) : run_loop(*first);
  if (!second->body->is_cheap) {
    second->carries = of_first;
    return run_loop(*second);
  }
  Exprs results = run_anyway(*second, otherwise);
  for (size_t i = 0; i < results.size(); ++i) results[i] = where(pred, of_first[i], results[i]);
  return results;
}

}  // namespace vj
