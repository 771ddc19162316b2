// The scatter primitive. On a GPU its updates meet by atomic operations.
#include "ops/indexing/indices.h"

namespace vj {
namespace {

constexpr double kPairsForRowOnGpu = 16;  // where the table also takes two more launches

enum ScatterInput { kBase, kUpdates, kKeep, kFirstIndex };

GatherIndices indices_of(const Backward& b) {
  return GatherIndices::of(*b.output, kFirstIndex, b[kUpdates]->shape);
}

Exprs add_gradient(const Backward& b) { return {b.seed, checked_gather(b.seed, indices_of(b))}; }

// Whether each update is the last for its element. A table of the array's rows finds that, unless
// it is less work to compare all pairs.
Expr is_last(const GatherIndices& at, const Shape& shape) {
  const GatheredRows rows(at, shape);
  const Expr& keys = rows.keys;
  const DType dtype = index_type(keys->size());
  const Expr turns = cast(reshape(iota(keys->size(), keys->device), keys->shape), dtype);
  const double pairs = static_cast<double>(keys->size()) * static_cast<double>(keys->size());
  if (pairs <= static_cast<double>(rows.count) * (keys->device.is_cuda() ? kPairsForRowOnGpu : 1)) {
    const Expr flat = flatten(cast(keys, index_type(rows.count)));
    const Expr latest = max(where(equal(lay_along(flat, 0, 2), flat), flatten(turns), 0), along(1));
    return equal(reshape(latest, keys->shape), turns);
  }
  const GatherIndices by_key{keys->shape, {kIndexed}, {keys}};
  const Expr latest =
      scatter(Combine::Max, full({rows.count}, false, dtype, keys->device), by_key, turns);
  return equal(gather(latest, by_key), turns);
}

Exprs set_gradient(const Backward& b, const Expr& keep) {
  const GatherIndices at = indices_of(b);
  const Expr taken = checked_gather(b.seed, at);
  return {set_where(b.seed, at, full_like(taken, false), keep), where(keep, taken, 0)};
}

// An infinity that is already there only stands for nothing yet, so it takes no share of a tie.
Exprs winners_gradient(const Backward& b) {
  const GatherIndices at = indices_of(b);
  const Expr wins = reaches(b[kUpdates], gather(b.output, at));
  const Expr winners = deterministic_scatter_add(cast(wins, DType::Int64), at, b.output->shape);
  const Expr stays =
      reaches(b[kBase], b.output) & (equal(winners, 0) | equal(unary("isinf", b[kBase]), false));
  const Expr share = b.seed / (winners + stays);
  return {where(stays, share, 0), where(wins, gather(share, at), 0)};
}

constexpr Op replacing(GradientRule gradient) {
  return {.name = "scatter",
          .kind = Kind::Scatter,
          .gradient = gradient,
          .formula = "Replace",
          .algebra = Algebra::Idempotent};
}

// By Combine.
constexpr std::array<Op, 4> kScatters{
    {{"scatter_add", Kind::Scatter, add_gradient, "Sum"},
     {"scatter_max", Kind::Scatter, winners_gradient, "Max"},
     {"scatter_min", Kind::Scatter, winners_gradient, "Min"},
     replacing([](const Backward& b) { return set_gradient(b, b[kKeep]); })}};

// The CPU makes its updates in order, so only the gradient must find which of them stay.
constexpr Op kSetInOrder = replacing(
    [](const Backward& b) { return set_gradient(b, is_last(indices_of(b), b.output->shape)); });

const Op& op_of(Combine how) { return kScatters[static_cast<size_t>(how)]; }

Expr make_scatter(const Op& op, const Expr& x, const GatherIndices& at, const Expr& updates,
                  const Expr& keep) {
  if (updates->size() == 0) return unchanged_by(x, {updates});
  return make_node({&op, x->dtype, x->shape, at.attributes()},
                   chained({x, updates, keep}, at.indices));
}

}  // namespace

Expr scatter(Combine how, const Expr& x, const GatherIndices& at, const Expr& updates) {
  const Expr always = full({}, true, DType::Bool, x->device);
  if (how == Combine::Set) {
    const bool clash = !at.distinct && updates->size() > 0;
    if (clash && !x->device.is_cuda()) return make_scatter(kSetInOrder, x, at, updates, always);
    return set_where(x, at, updates, clash ? is_last(at, x->shape) : always);
  }
  refuse_fp8(op_of(how).name, x->dtype);
  if (how != Combine::Add) refuse_complex(op_of(how).name, x->dtype);
  const DType dtype = word_type(x->dtype);
  return cast(make_scatter(op_of(how), cast(x, dtype), at, cast(updates, dtype), always), x->dtype);
}

Expr add_where(const Expr& x, const GatherIndices& at, const Expr& updates, const Expr& keep) {
  return make_scatter(op_of(Combine::Add), x, at, updates, keep);
}

Expr set_where(const Expr& x, const GatherIndices& at, const Expr& updates, const Expr& keep) {
  return make_scatter(op_of(Combine::Set), x, at, updates, keep);
}

}  // namespace vj
