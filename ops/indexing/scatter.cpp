// The scatter primitive. On a GPU its updates meet by atomic operations.
#include "ops/indexing/indices.h"

namespace vj {
namespace {

enum ScatterInput { kBase, kUpdates, kKeep, kFirstIndex };

Picks picks_of(const Backward& b) { return Picks::of(*b.output, kFirstIndex, b[kUpdates]->shape); }

Exprs add_gradient(const Backward& b) { return {b.seed, checked_gather(b.seed, picks_of(b))}; }

Exprs set_gradient(const Backward& b) {
  const Picks picks = picks_of(b);
  const Expr taken = checked_gather(b.seed, picks);
  return {set_where(b.seed, picks, full_like(taken, false), b[kKeep]), where(b[kKeep], taken, 0)};
}

// An infinity that is already there only stands for nothing yet, so it takes no share of a tie.
Exprs winners_gradient(const Backward& b) {
  const Picks picks = picks_of(b);
  const Expr wins = reaches(b[kUpdates], gather(b.output, picks));
  const Expr winners = spread(cast(wins, DType::Int64), picks, b.output->shape);
  const Expr stays =
      reaches(b[kBase], b.output) & (equal(winners, 0) | equal(unary("isinf", b[kBase]), false));
  const Expr share = b.seed / (winners + stays);
  return {where(stays, share, 0), where(wins, gather(share, picks), 0)};
}

// By Combine.
constexpr std::array<Op, 4> kScatters{{{"scatter_add", Kind::Scatter, add_gradient, "Sum"},
                                       {"scatter_max", Kind::Scatter, winners_gradient, "Max"},
                                       {"scatter_min", Kind::Scatter, winners_gradient, "Min"},
                                       {"scatter", Kind::Scatter, set_gradient, "Replace"}}};

const Op& op_of(Combine how) { return kScatters[static_cast<size_t>(how)]; }

Expr make_scatter(Combine how, const Expr& x, const Picks& picks, const Expr& updates,
                  const Expr& keep) {
  if (updates->size() == 0) return unchanged_by(x, {updates});
  return make_node({&op_of(how), x->dtype, x->shape, picks.params()},
                   picks.inputs({x, updates, keep}));
}

// Whether each update is the last for its element.
Expr is_last(const Picks& picks, const Shape& shape) {
  const PickedRows rows(picks, shape);
  const Expr& keys = rows.keys;
  const DType dtype = index_type(keys->size());
  const Expr turns = cast(reshape(iota(keys->size(), keys->device), keys->shape), dtype);
  const Picks by_key{keys->shape, {kIndexed}, {keys}};
  const Expr latest =
      scatter(Combine::Max, full({rows.count}, false, dtype, keys->device), by_key, turns);
  return equal(gather(latest, by_key), turns);
}

}  // namespace

Expr scatter(Combine how, const Expr& x, const Picks& picks, const Expr& updates) {
  const Expr always = full({}, true, DType::Bool, x->device);
  if (how == Combine::Set) {
    const bool clash = !picks.distinct && updates->size() > 0;
    return set_where(x, picks, updates, clash ? is_last(picks, x->shape) : always);
  }
  refuse_fp8(op_of(how).name, x->dtype);
  if (how != Combine::Add) refuse_complex(op_of(how).name, x->dtype);
  const DType dtype = word_type(x->dtype);
  return cast(make_scatter(how, cast(x, dtype), picks, cast(updates, dtype), always), x->dtype);
}

Expr add_where(const Expr& x, const Picks& picks, const Expr& updates, const Expr& keep) {
  return make_scatter(Combine::Add, x, picks, updates, keep);
}

Expr set_where(const Expr& x, const Picks& picks, const Expr& updates, const Expr& keep) {
  return make_scatter(Combine::Set, x, picks, updates, keep);
}

}  // namespace vj
