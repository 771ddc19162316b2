// The gradient of a loop is a loop in the other direction. Each step computes the forward step
// again from the stacks, and differentiates it.
#include "ops/loops/tracer.h"
#include "ops/multi_output.h"
#include "ops/products/products.h"

namespace vj {
namespace {

constexpr size_t kMaxSummands = 64;

// The sum over the steps of a gradient for something that they all read.
//
// What is linear is done once, after the loop. So threads need not sum a parameter's gradient with
// each other at each step, and a weight's gradient is one long product.
class StepTotal {
 public:
  // With no `most_stored`, the gradient is added up as it is.
  StepTotal(const Expr& gradient, uint64_t last_older_id, int64_t most_stored, bool has_rows)
      : last_older_id_(last_older_id), most_stored_(most_stored), has_rows_(has_rows) {
    for (Summand& part : summands_of(gradient, {})) {
      if (!part.is_product) part.term = only_if(part.condition, part.term);
      const auto same = std::ranges::find_if(summands_, [&](const Summand& other) {
        return !part.is_product && !other.is_product && other.term->shape == part.term->shape &&
               std::ranges::equal(other.then, part.then, is_same_op);
      });
      if (same == summands_.end()) {
        summands_.push_back(std::move(part));
      } else {
        same->term = widen(same->term) + widen(part.term);
      }
    }
  }

  // These two add what it needs. A term that is among the rows anyway is summed from there.
  void add_rows(Exprs& rows) {
    for (Summand& part : summands_) {
      if (!part.is_product) continue;
      const Expr &left = part.term->inputs[0].input, &right = part.term->inputs[1].input;
      part.place = rows.size();
      rows.insert(rows.end(),
                  {move_axis(only_if(part.condition, left), 1, 2), only_if(part.condition, right)});
    }
  }

  void add_carries(LoopTracer& tracer, Exprs& carries, Exprs& rows) {
    for (Summand& part : summands_) {
      if (part.is_product) continue;
      part.is_row = std::ranges::any_of(rows, [&](const Expr& row) {
        return beneath_reshapes(*row) == beneath_reshapes(*part.term);
      });
      part.place = (part.is_row ? rows : carries).size();
      const Expr wide = widen(part.term);
      part.is_row ? rows.push_back(part.term)
                  : carries.push_back(tracer.add_carry(full_like(wide, 0)) + wide);
    }
  }

  Expr total(std::span<const Expr> carries, std::span<const Expr> rows) const {
    Expr total;
    for (const Summand& part : summands_) {
      Expr x = part.is_product ? product_of_rows(rows[part.place], rows[part.place + 1])
               : part.is_row   ? sum(widen(rows[part.place]), {Dims{0}})
                               : carries[part.place];
      for (auto op = part.then.rbegin(); op != part.then.rend(); ++op) {
        x = op->op->kind == Kind::Reduce
                ? sum(x, {axes_of(*op), true})
                : make_node({op->op, x->dtype, op->shape, op->attributes}, {x});
      }
      total = total ? total + x : x;
    }
    return total;
  }

 private:
  struct Summand {
    Expr term;
    std::vector<NodeSpec> then;  // the views and sums that lead to the gradient, the last first
    bool is_product = false, is_row = false;
    size_t place = 0;
    Expr condition = {};  // it is left out unless this holds
  };

  static bool is_same_op(const NodeSpec& a, const NodeSpec& b) {
    return a.op == b.op && a.shape == b.shape && a.attributes == b.attributes;
  }

  // Both are (steps, batch, terms, side).
  static Expr product_of_rows(const Expr& left, const Expr& right) {
    return matmul(move_axis(fold_batch(left, 1), 1, 2), fold_batch(right, 1),
                  arithmetic_type(left->dtype));
  }

  bool is_worth_joining(const Node& product) const {
    const Node &left = *product.inputs[0].input, &right = *product.inputs[1].input;
    const bool is_across_items = left.shape[2] > std::max(product.shape[1], product.shape[2]);
    return has_rows_ && left.dtype == right.dtype && left.size() + right.size() <= most_stored_ &&
           (left.shape[2] <= kMaxJoinedProductSide || is_across_items);
  }

  // Only `x` itself, unless that puts off a sum or a product.
  std::vector<Summand> summands_of(const Expr& x, const std::vector<NodeSpec>& then) {
    std::vector<Summand> whole{{x, then}};
    if (x->id <= last_older_id_ || x->inputs.empty() || !is_inexact(x->inputs[0].input->dtype) ||
        most_stored_ == 0 || --steps_left_ < 0)
      return whole;
    if (is_matmul(*x)) return {{x, then, is_worth_joining(*x)}};
    const Expr& input = x->inputs[0].input;
    const Algebra algebra = x->op->algebra;
    std::vector<NodeSpec> longer = then;
    longer.push_back(*x);
    if (x->kind() == Kind::Reduce && algebra == Algebra::Sum)
      return input->size() <= most_stored_ ? summands_of(input, longer) : whole;
    std::vector<Summand> parts;
    if (const Expr condition = condition_of(x)) {
      parts = summands_of(input, then);
      for (Summand& part : parts) {
        if (!is_sparse_condition(condition)) part.condition = both_hold(part.condition, condition);
      }
    } else if (x->kind() == Kind::View && x->size() == input->size()) {
      parts = summands_of(input, longer);
    } else if (algebra == Algebra::Cast && is_complex(input->dtype) == is_complex(x->dtype)) {
      parts = summands_of(input, then);
    } else if (algebra == Algebra::Add && input->shape == x->inputs[1].input->shape) {
      parts = summands_of(input, then);
      std::ranges::move(summands_of(x->inputs[1].input, then), std::back_inserter(parts));
    }
    const auto puts_off = [&](const Summand& part) {
      return part.is_product || part.term->size() > x->size();
    };
    return parts.size() <= kMaxSummands && std::ranges::any_of(parts, puts_off) ? parts : whole;
  }

  uint64_t last_older_id_;
  int64_t most_stored_;  // elements
  bool has_rows_;
  int steps_left_ = 16 * kMaxSummands;
  std::vector<Summand> summands_;
};

// A carry's gradient need not exist at each step: its last value may be unused, or its earlier
// ones. The reverse loop then carries that condition too, as a flag.
enum class Exists : uint8_t { Always, ByFlag, Sparsely };

Exists existence_of(const Expr& gradient) {
  if (!gradient) return Exists::ByFlag;
  const Expr condition = condition_of(gradient);
  return !condition                       ? Exists::Always
         : is_sparse_condition(condition) ? Exists::Sparsely
                                          : Exists::ByFlag;
}

class BackwardLoop {
 public:
  BackwardLoop(const Backward& b, std::vector<Exists>& exists)
      : b_(b),
        forward_(loop_of(*b.output, arguments_of(b))),
        exists_(exists),
        gradients_(b.wanted.size()) {
    exists_.resize(forward_.carries.size());
  }

  // Unset if it finds that a carry's gradient is less sure to exist.
  std::optional<Exprs> run() && {
    const auto [kind, length, reverse] = forward_.steps;
    if (length == kUnbounded)
      fail(ErrorKind::Grad, "while_loop: a gradient needs max_steps, as it stores each step");
    const bool is_fixed = kind == LoopSteps::Kind::Fixed;
    const Expr count =
        kind == LoopSteps::Kind::While ? max(loop_output(b_.output, 1), {}) : forward_.count;
    const Expr runs = is_fixed ? Expr{} : is_positive(count);
    const uint64_t last_older_id = last_node_id();
    LoopTracer tracer("the gradient of a loop",
                      {is_fixed ? kind : LoopSteps::Kind::Counted, length, !reverse}, count);
    const int64_t given = add_inputs(tracer);
    const std::optional<Exprs> differentiated = differentiate_step(tracer);
    if (!differentiated) return std::nullopt;
    const Exprs& found = *differentiated;

    Exprs carries, rows;
    std::map<size_t, size_t> places;  // of carries and rows, by target
    std::map<size_t, StepTotal> totals;
    for (size_t t = 0; t < targets_.size(); ++t) {
      const size_t i = targets_[t];
      if (i < forward_.carries.size()) {
        places[t] = carries.size();
        carries.push_back(found[t] ? found[t] : zero_gradient(*inputs_[i]));
        if (exists_[i] == Exists::ByFlag) carries.push_back(flag_of(found[t]));
      } else if (found[t] && i < forward_.carries.size() + forward_.slices.size()) {
        places[t] = rows.size();
        rows.push_back(found[t]);
      } else if (found[t]) {
        totals
            .try_emplace(i, found[t], last_older_id, length > 1 ? kMaxStoredPerGiven * given : 0,
                         is_fixed)
            .first->second.add_rows(rows);
      }
    }
    for (auto& [i, total] : totals) total.add_carries(tracer, carries, rows);
    const std::map<size_t, size_t> flags = add_flags(tracer, found, carries);
    const Exprs outputs = std::move(tracer).run(carries, rows);
    const auto all_rows = std::span(outputs).subspan(carries.size());
    for (const auto& [t, place] : places) {
      const size_t i = targets_[t];
      gradients_[i] = i < forward_.carries.size()
                          ? first_gradient(i, found[t], std::span(outputs).subspan(place), runs)
                          : with_condition(runs, all_rows[place]);
    }
    for (const auto& [i, total] : totals)
      gradients_[i] = with_condition(runs, total.total(outputs, all_rows));
    for (size_t t = 0; t < targets_.size(); ++t) {
      Expr& gradient = gradients_[targets_[t]];
      if (flags.contains(t)) gradient = with_condition(outputs[flags.at(t)], gradient);
      if (gradient && existence_of(found[t]) == Exists::Sparsely) gradient = as_sparse(gradient);
    }
    return std::move(gradients_);
  }

 private:
  // That of a branch is its own predicate.
  static Expr is_positive(const Expr& count) {
    const bool is_cast = count->op->algebra == Algebra::Cast && !count->inputs.empty() &&
                         count->inputs[0].input->dtype == DType::Bool;
    return is_cast ? count->inputs[0].input : binary("greater", count, 0);
  }

  // Returns the elements that a forward step is given.
  int64_t add_inputs(LoopTracer& tracer) {
    for (size_t c = 0; c < forward_.carries.size(); ++c)
      inputs_.push_back(tracer.add_slice(loop_output(b_.output, forward_.first_stack() + c)));
    for (const Expr& x : forward_.slices) inputs_.push_back(tracer.add_slice(x));
    for (const Expr& x : forward_.wholes)
      inputs_.push_back(b_.wanted[inputs_.size()] ? identity(x) : x);
    return tracer.given_size();
  }

  static Expr zero_gradient(const Node& x) {
    return full(x.shape, 0, is_fp8(x.dtype) ? DType::Float32 : x.dtype, x.device);
  }

  Expr flag_of(const Expr& gradient) const {
    const Expr condition = gradient ? condition_of(gradient) : Expr{};
    return condition ? condition : full({}, bool(gradient), DType::Bool, forward_.device);
  }

  // Which of a step's `results` a gradient reaches at any step.
  std::vector<bool> find_seeded(const Exprs& results) const {
    const size_t carries = forward_.carries.size();
    std::vector<bool> is_seeded;
    for (size_t k = 0; k < results.size(); ++k)
      is_seeded.push_back(seed_of(b_, k) ||
                          (k < carries && seed_of(b_, forward_.first_stack() + k)));
    for (std::vector<bool> before; before != is_seeded;) {
      before = is_seeded;
      Exprs seeded;
      for (size_t k = 0; k < results.size(); ++k) {
        if (is_seeded[k]) seeded.push_back(results[k]);
      }
      const Exprs reached = ancestors(seeded, std::span(inputs_).first(carries));
      for (size_t c = 0; c < carries; ++c)
        is_seeded[c] =
            is_seeded[c] || std::ranges::binary_search(reached, inputs_[c]->id, {}, &Node::id);
    }
    return is_seeded;
  }

  static Expr seed_of_row(LoopTracer& tracer, const Expr& seed) {
    return with_condition(condition_of(seed), tracer.add_slice(seed));
  }

  Expr seed_of_carry(LoopTracer& tracer, size_t c, const Node& result) {
    const Expr last = seed_of(b_, c);
    const Expr seed = tracer.add_carry(last ? last : zero_gradient(result));
    exists_[c] = std::max(exists_[c], existence_of(last));
    if (exists_[c] == Exists::Sparsely) return as_sparse(seed);
    return exists_[c] == Exists::ByFlag ? with_condition(tracer.add_carry(flag_of(last)), seed)
                                        : seed;
  }

  // The gradient for each target. A stack's seed is one for the carry before the step.
  std::optional<Exprs> differentiate_step(LoopTracer& tracer) {
    const size_t carries = forward_.carries.size();
    const Exprs results = forward_.body->graph.instantiate(inputs_);
    const std::vector<bool> is_seeded = find_seeded(results);
    Exprs outputs, seeds;
    for (size_t k = 0; k < results.size(); ++k) {
      if (!is_seeded[k]) continue;
      outputs.push_back(results[k]);
      seeds.push_back(k < carries ? seed_of_carry(tracer, k, *results[k])
                                  : seed_of_row(tracer, seed_of(b_, k)));
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (i < carries ? is_seeded[i] : b_.wanted[i]) targets_.push_back(i);
      if (const Expr seed = i < carries ? seed_of(b_, forward_.first_stack() + i) : Expr{})
        outputs.push_back(inputs_[i]), seeds.push_back(seed_of_row(tracer, seed));
    }
    Exprs found = grad(outputs, seeds, items_at(inputs_, targets_), Absent::Null);
    bool is_settled = true;
    for (size_t t = 0; t < targets_.size() && targets_[t] < carries; ++t) {
      Exists& exists = exists_[targets_[t]];
      if (existence_of(found[t]) > exists) exists = existence_of(found[t]), is_settled = false;
    }
    return is_settled ? std::optional(std::move(found)) : std::nullopt;
  }

  // For what the steps only read, by target: the carry that tells whether any has given a gradient.
  std::map<size_t, size_t> add_flags(LoopTracer& tracer, const Exprs& found, Exprs& carries) const {
    std::map<size_t, size_t> flags;
    for (size_t t = 0; t < targets_.size(); ++t) {
      if (targets_[t] < forward_.carries.size() || !found[t] ||
          existence_of(found[t]) != Exists::ByFlag)
        continue;
      flags[t] = carries.size();
      carries.push_back(tracer.add_carry(flag_of({})) | condition_of(found[t]));
    }
    return flags;
  }

  // For the first value of a carry, from its gradient `in_step`, and the reverse loop's `outputs`
  // for it. Its flag is read only where nothing simpler tells, so most flags are never computed.
  Expr first_gradient(size_t c, const Expr& in_step, std::span<const Expr> outputs,
                      const Expr& runs) const {
    if (exists_[c] == Exists::Sparsely) return as_sparse(outputs[0]);
    if (in_step && condition_of(in_step)) return with_condition(outputs[1], outputs[0]);
    const Expr last = seed_of(b_, c);
    if (in_step)
      return with_condition(last ? either_holds(condition_of(last), runs) : runs, outputs[0]);
    if (!last || !runs) return {};
    return with_condition(both_hold(condition_of(last), negation(runs)), outputs[0]);
  }

  const Backward& b_;
  TracedLoop forward_;
  std::vector<Exists>& exists_;  // by carry
  Exprs inputs_;                 // of the forward step
  std::vector<size_t> targets_;  // among those
  Exprs gradients_;
};

}  // namespace

Exprs loop_gradient(const Backward& b) {
  for (std::vector<Exists> exists;;) {
    if (std::optional<Exprs> gradients = BackwardLoop(b, exists).run())
      return std::move(*gradients);
  }
}

}  // namespace vj
