#include "ops/reindex/reindex.h"

#include "ops/products/products.h"
#include "ops/recording.h"

namespace vj {
namespace {

constexpr size_t kMaxIndexParts = 32;  // conditions, and likewise extras

struct IndexMap {
  std::vector<IndexProgram> indexes, conditions;
};

struct ReindexAttributes {
  int64_t extras;

  VJ_ATTRIBUTES(extras)
};

// The map, with the arrays that it reads. A node has the one attached, and the others as arguments.
struct Mapping {
  std::shared_ptr<const IndexMap> map;
  Exprs extras;

  static Mapping of(const Backward& b) {
    return {std::static_pointer_cast<const IndexMap>(b.output->attachment),
            inputs_between(*b.output, 1, 1 + b.attributes<ReindexAttributes>().extras)};
  }

  template <class F>
  Expr wrap(const Op& op, const Expr& array, F compute) const {
    Expr node =
        composite(op, chained({array}, extras), ReindexAttributes{std::ssize(extras)}, compute);
    node->attachment = map;
    return node;
  }

  // The indices into `x`, and where no condition holds.
  std::pair<Terms, Expr> run(const IndexSpace& space, const Shape& x) const {
    Terms indices;
    for (const IndexProgram& program : map->indexes)
      indices.push_back(space.run(program, x, extras));
    Expr kept;
    for (const IndexProgram& program : map->conditions) {
      const Term overflows = space.run(program, x, extras);
      kept = both(both(kept, overflows.valid), unary("logical_not", space.truth(overflows)));
    }
    return {std::move(indices), std::move(kept)};
  }
};

Mapping parse_mapping(std::string_view op, const IndexTexts& texts, const Shape& x, const Shape& y,
                      Device device) {
  if (texts.indexes.size() != x.size()) {
    fail(ErrorKind::Value, "{}: needs an index for each axis of {}, got {}", op, to_string(x),
         texts.indexes.size());
  }
  if (const size_t most = std::max(texts.overflow_conditions.size(), texts.extras.size());
      most > kMaxIndexParts)
    fail(ErrorKind::Value, "{}: takes up to {} overflow_conditions and as many extras, got {}", op,
         kMaxIndexParts, most);
  IndexScope scope{x.size(), y.size(), {}};
  for (const Expr& extra : texts.extras) {
    check_same_device(op, device, extra->device);
    if (is_inexact(extra->dtype) && extra->size() > 0) {
      fail(ErrorKind::Type, "{}: extras[{}] must hold integers or bool, got {}", op,
           scope.extra_ranks.size(), name_of(extra->dtype));
    }
    scope.extra_ranks.push_back(extra->rank());
  }
  const auto parse = [&](std::string_view name, const std::vector<std::string>& list) {
    std::vector<IndexProgram> programs;
    programs.reserve(list.size());
    for (const std::string& text : list)
      programs.push_back(parse_index(strf("{}: {}[{}]", op, name, programs.size()), text, scope));
    return programs;
  };
  Exprs extras = texts.extras;
  for (Expr& extra : extras) extra = is_inexact(extra->dtype) ? cast(extra, DType::Int32) : extra;
  return {std::make_shared<const IndexMap>(
              IndexMap{parse("indexes", texts.indexes),
                       parse("overflow_conditions", texts.overflow_conditions)}),
          std::move(extras)};
}

enum class Folding : uint8_t { Add, Multiply, Maximum, Minimum };
constexpr std::string_view kFoldingNames[] = {"add", "multiply", "maximum", "minimum"};

Expr read_through(const Mapping& mapping, const Expr& x, const Shape& shape, const Operand& fill);
Expr fold_through(const Mapping& mapping, Folding how, const Expr& y, const Shape& shape);

Exprs reindex_gradient(const Backward& b) {
  return {fold_through(Mapping::of(b), Folding::Add, widen(b.seed), b[0]->shape)};
}

Exprs reindex_sum_gradient(const Backward& b) {
  return {read_through(Mapping::of(b), b.seed, b[0]->shape, 0)};
}

// Ties share the gradient.
Exprs reindex_extreme_gradient(const Backward& b) {
  const Mapping mapping = Mapping::of(b);
  const Expr wins = reaches(b[0], read_through(mapping, b.output, b[0]->shape, 0));
  const Expr ties =
      fold_through(mapping, Folding::Add, cast(wins, index_type(wins->size())), b.output->shape);
  return {where(
      wins, read_through(mapping, widen(b.seed) / binary("maximum", ties, 1), b[0]->shape, 0), 0)};
}

constexpr Op kReindex{"reindex", Kind::Composite, reindex_gradient};
constexpr Op kZeroPaddedReindex = kReindex;  // its address tells affine_indices the fill
constexpr Op kReindexSum{"reindex_reduce", Kind::Composite, reindex_sum_gradient};
constexpr Op kReindexExtreme{"reindex_reduce", Kind::Composite, reindex_extreme_gradient};

Expr read_through(const Mapping& mapping, const Expr& x, const Shape& shape, const Operand& fill) {
  const auto is_zero = [](const Scalar& number) { return to_double(number) == 0; };
  const bool pads_with_zeros =
      !fill.array && !is_complex(fill.scalar) && property_of(fill, is_zero);
  return mapping.wrap(pads_with_zeros ? kZeroPaddedReindex : kReindex, x, [&] {
    const Expr overflow = cast("reindex", fill, x->dtype, x->device);
    if (element_count(shape) == 0) return broadcast_to(overflow, shape);
    const IndexSpace space(shape, x->device);
    const auto [indices, allowed] = mapping.run(space, x->shape);
    const Expr found = space.read_or(x, indices, overflow);
    return broadcast_to(allowed ? where(allowed, found, overflow) : found, shape);
  });
}

Expr fold_axes(Folding how, const Expr& y, Dims axes) {
  constexpr Expr (*kReductions[])(const Expr&, const Over&) = {sum, prod, max, min};
  return axes.empty() ? y : kReductions[static_cast<int>(how)](y, {std::move(axes), true});
}

Expr unit_of(Folding how, const Expr& y) {
  const Scalar unit = how == Folding::Maximum   ? lowest(y->dtype)
                      : how == Folding::Minimum ? highest(y->dtype)
                                                : Scalar(how == Folding::Multiply);
  return full({}, unit, y->dtype, y->device);
}

// For any map. The axes that it does not tell apart are folded first.
Expr fold_by_scatter(Folding how, Expr y, const GatherIndices& at, const Shape& shape) {
  Dims unused;
  for (int64_t d = 0; d < std::ssize(y->shape); ++d) {
    if (at.shape[d] != y->shape[d]) unused.push_back(d);
  }
  y = fold_axes(how, y, std::move(unused));
  if (shape.empty()) return reshape(y, shape);
  if (how == Folding::Add) return deterministic_scatter_add(y, at, shape);
  if (how == Folding::Multiply) return deterministic_scatter_multiply(y, at, shape);
  return scatter(how == Folding::Maximum ? Combine::Max : Combine::Min,
                 broadcast_to(unit_of(how, y), shape), at, y);
}

// Only the elements that are `allowed`, if that is not null.
Expr fold_at(Folding how, const Expr& y, const Terms& indices, const Expr& allowed,
             const Shape& shape) {
  const Expr unit = unit_of(how, y);
  const IndexSpace space(y->shape, y->device);
  const auto only = [&](const Expr& kept) { return kept ? where(kept, y, unit) : y; };
  if (const Expr found =
          how == Folding::Multiply ? Expr{} : preimages(only(allowed), indices, shape, unit)) {
    const Dims axes = all_axes(found->rank());
    const Expr folded = fold_axes(how, found, Dims(axes.begin() + shape.size(), axes.end()));
    return slice(reshape(folded, Shape(found->shape.begin(), found->shape.begin() + shape.size())),
                 whole_of(shape));
  }
  return fold_by_scatter(how, only(both(allowed, space.inside(indices, shape))),
                         space.gather_indices(indices, shape), shape);
}

std::optional<AffineIndices> if_affine(const Terms& indices, const Expr& allowed) {
  if (allowed || !std::ranges::all_of(indices, &Term::is_affine)) return std::nullopt;
  return map_to_vector(indices, [](const Term& index) { return index.map; });
}

Terms terms_in(const IndexSpace& space, const AffineIndices& indices) {
  return map_to_vector(indices, [&](const Layout& index) { return space.linear(index); });
}

Expr fold_values(const Mapping& mapping, Folding how, const Expr& y, const Shape& shape) {
  if (y->size() == 0 || element_count(shape) == 0)
    return unchanged_by(broadcast_to(unit_of(how, y), shape), {y});
  const auto [indices, allowed] = mapping.run({y->shape, y->device}, shape);
  if (const auto affine = how == Folding::Add ? if_affine(indices, allowed) : std::nullopt) {
    if (Expr convolved = as_convolution(y, shape, *affine)) return convolved;
  }
  return fold_at(how, y, indices, allowed, shape);
}

Expr fold_through(const Mapping& mapping, Folding how, const Expr& y, const Shape& shape) {
  const auto compute = [&] { return cast(fold_values(mapping, how, widen(y), shape), y->dtype); };
  if (how == Folding::Multiply) return compute();
  return mapping.wrap(how == Folding::Add ? kReindexSum : kReindexExtreme, y, compute);
}

}  // namespace

Expr reindex(const Expr& x, const Shape& shape, const IndexTexts& texts,
             const Operand& overflow_value) {
  check_shape(kReindex.name, shape);
  return read_through(parse_mapping(kReindex.name, texts, x->shape, shape, x->device), x, shape,
                      overflow_value);
}

std::optional<AffineIndices> affine_indices(const Node& node) {
  if (node.op != &kZeroPaddedReindex || node.evaluated() ||
      node.attributes.as<ReindexAttributes>().extras > 0)
    return std::nullopt;
  const Mapping mapping{std::static_pointer_cast<const IndexMap>(node.attachment), {}};
  const auto [indices, allowed] =
      mapping.run({node.shape, node.device}, node.inputs[0].input->shape);
  return if_affine(indices, allowed);
}

Expr read_affine(const Expr& x, const AffineIndices& indices, const Shape& shape) {
  const IndexSpace space(shape, x->device);
  const Expr zero = full({}, false, x->dtype, x->device);
  return broadcast_to(space.read_or(x, terms_in(space, indices), zero, true), shape);
}

Expr add_affine(const Expr& y, const AffineIndices& indices, const Shape& shape) {
  const Terms all = terms_in({y->shape, y->device}, indices);
  Terms open;  // an index that can only be 0 would be tested all the same, and that is no view
  Shape sizes;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1 && all[d].is_constant() && all[d].low == 0) continue;
    open.push_back(all[d]);
    sizes.push_back(shape[d]);
  }
  return reshape(fold_at(Folding::Add, y, open, {}, sizes), shape);
}

Expr reindex_reduce(const Expr& y, std::string_view how, const Shape& shape,
                    const IndexTexts& texts) {
  const std::string_view op = kReindexSum.name;
  const auto* found = std::ranges::find(kFoldingNames, how);
  if (found == std::end(kFoldingNames))
    fail(ErrorKind::Value, "{}: op must be 'add', 'multiply', 'maximum' or 'minimum', got '{}'", op,
         how);
  const auto folding = static_cast<Folding>(found - kFoldingNames);
  refuse_fp8(op, y->dtype);
  if (folding >= Folding::Maximum) refuse_complex(op, y->dtype);
  check_shape(op, shape);
  return fold_through(parse_mapping(op, texts, shape, y->shape, y->device), folding, y, shape);
}

}  // namespace vj
