#include "ops/sparse/pattern.h"

#include "ops/indexing/indices.h"

namespace vj {
namespace {

constexpr Op kCheckedOffsets = memoised_op("sparse_offsets");
constexpr Op kCoordinates = memoised_op("sparse_coordinates");
constexpr Op kLineOrder = memoised_op("sparse_order");
constexpr Op kLineOffsets = memoised_op("sparse_line_offsets");
constexpr Op kLineMinors = memoised_op("sparse_line_minors");

constexpr Op kIndexPart{"reshape", Kind::View};

struct PatternAttributes {
  Pattern::Format format;
  int axis;  // that the rows lie along in the stored shape; or of something derived, its own
  Shape stored;

  VJ_ATTRIBUTES(format, axis, stored)
};

void check_index_part(std::string_view op, std::string_view name, const Expr& x) {
  if (x->dtype != DType::Int32 && x->dtype != DType::Int64)
    fail(ErrorKind::Type, "{}: {} must be int32 or int64, got {}", op, name, name_of(x->dtype));
  if (x->rank() != 1)
    fail(ErrorKind::Value, "{}: {} must be a vector, got shape {}", op, name, to_string(x->shape));
}

// `places`, which raise an error about that place in `part` where `ok` is false.
Expr checked_places(const Expr& places, const Expr& ok, std::string_view part,
                    const std::string& complaint) {
  return checked(places, ok, {ErrorKind::Value, strf("sparse: {}[{{}}] {}", part, complaint)});
}

Expr lies_below(const Expr& index, int64_t size) { return at_most(0, index) & less(index, size); }

std::string outside(int64_t size) { return strf("is out of range for an axis of size {}", size); }

}  // namespace

Expr as_index_part(const Expr& x) {
  Expr part = make_node({&kIndexPart, x->dtype, x->shape}, {x});
  identify(*part);
  return part;
}

bool is_index_part(const Node& node) { return node.op == &kIndexPart; }

Pattern::Pattern(std::string_view op, Format format, const Expr& first, const Expr& second,
                 const Shape& shape, bool transposed)
    : format_(format), transposed_(transposed) {
  const auto is_size = [](int64_t size) { return size >= 0 && size < kMaxElements; };
  if (shape.size() != 2 || !is_size(shape[0]) || !is_size(shape[1]))
    fail(ErrorKind::Value, "{}: shape must be (rows, columns), got {}", op, to_string(shape));
  stored_ = {shape[stored_axis(0)], shape[stored_axis(1)]};
  check_index_part(op, is_compressed() ? "indices" : "row", first);
  check_index_part(op, is_compressed() ? "indptr" : "col", second);
  check_same_device(op, first->device, second->device);
  if (is_compressed() && second->size() != stored_[0] + 1) {
    fail(ErrorKind::Value, "{}: indptr has {} elements, but shape {} needs one more than its {}",
         op, second->size(), to_string(shape), transposed ? "columns" : "rows");
  }
  if (!is_compressed() && first->size() != second->size()) {
    fail(ErrorKind::Value, "{}: row has {} elements, but col has {}", op, first->size(),
         second->size());
  }
  first_ = is_shared(first) ? copy(first) : first;
  second_ = is_shared(second) ? copy(second) : second;
  identify(*first_);
  identify(*second_);
}

Attributes Pattern::attributes(int stored_axis) const {
  return PatternAttributes{format_, stored_axis, stored_};
}

Pattern Pattern::of(const Node& node) {
  // Until it is evaluated, a Composite's last input is its value.
  const size_t arguments = node.inputs.size() - (node.evaluated() ? 0 : 1);
  Pattern pattern;
  auto [format, axis, stored] = node.attributes.as<PatternAttributes>();
  pattern.format_ = format;
  pattern.transposed_ = axis != 0;
  pattern.stored_ = std::move(stored);
  pattern.first_ = node.inputs[arguments - 2].input;
  pattern.second_ = node.inputs[arguments - 1].input;
  return pattern;
}

Pattern Pattern::transpose() const {
  Pattern other = *this;
  other.transposed_ = !transposed_;
  return other;
}

Pattern Pattern::with_parts(const Expr& first, const Expr& second) const {
  Pattern other = *this;
  other.first_ = first;
  other.second_ = second;
  return other;
}

DType Pattern::index_dtype() const {
  return sparse_index_type(std::max({stored_[0], stored_[1], entries()}));
}

template <class F>
Expr Pattern::derived(const Op& op, int stored_axis, F compute) const {
  return memoise(op, {first_, second_}, attributes(stored_axis),
                 [&] { return cast(compute(), index_dtype()); });
}

Expr Pattern::checked_offsets() const {
  return derived(kCheckedOffsets, 0, [&] {
    const Expr& indptr = second_;
    Expr places = iota(indptr->size(), device());
    const Expr inside = lies_below(indptr, entries() + 1);
    const Expr starts_well = less(0, places) | equal(indptr, 0);
    const Expr rises = at_most(gather(indptr, places - 1, 0), indptr);
    places = checked_places(places, starts_well, "indptr", "must be 0");
    places = checked_places(places, inside, "indptr",
                            strf("is out of range for data of length {}", entries()));
    places = checked_places(places, rises, "indptr", "is less than the element before it");
    const Expr usable = cast(where(inside & less(0, places), indptr, 0), index_dtype());
    return cummax(usable, 0, false, false);
  });
}

// What is padding is taken from the other part once that is checked, so that the two agree even if
// another library writes to one in between.
Expr Pattern::checked_minors() const {
  const Expr& given = is_compressed() ? first_ : second_;
  const Expr places = iota(entries(), device());
  const Expr padding = is_compressed() ? at_most(slice(checked_offsets(), 0, stored_[0], 1), places)
                                       : equal(coordinates(stored_axis(0)), stored_[0]);
  const Expr inside = lies_below(given, stored_[1]);
  const Expr passed = checked_places(places, inside | padding, is_compressed() ? "indices" : "col",
                                     outside(stored_[1]));
  return where(padding | less(passed, 0), stored_[1], cast(where(inside, given, 0), index_dtype()));
}

// An entry's row is the number of rows that end at or before it.
Expr Pattern::expanded_offsets() const {
  const Expr ends = slice(checked_offsets(), 0, 1, stored_[0]);
  const Expr none = full({entries()}, false, index_dtype(), device());
  const GatherIndices at{ends->shape, {kIndexed}, {ends}};
  return cumsum(add_where(none, at, full_like(ends, true), less(ends, entries())), 0);
}

Expr Pattern::checked_rows() const {
  const Expr inside = lies_below(first_, stored_[0]);
  const Expr places = checked_places(iota(entries(), device()), inside | equal(first_, stored_[0]),
                                     "row", outside(stored_[0]));
  return where(inside & at_most(0, places), cast(first_, index_dtype()), stored_[0]);
}

Expr Pattern::coordinates(int axis) const {
  if (entries() == 0) return full({0}, false, index_dtype(), device());
  const int along = stored_axis(axis);
  return derived(kCoordinates, along, [&] {
    if (along == 1) return checked_minors();
    return is_compressed() ? expanded_offsets() : checked_rows();
  });
}

Expr Pattern::is_stored() const { return less(coordinates(stored_axis(1)), stored_[1]); }

Lines Pattern::lines(int axis) const {
  const int along = stored_axis(axis);
  if (is_compressed() && along == 0) return {checked_offsets(), coordinates(1 - axis), {}};
  if (entries() == 0) return {checked_zeros({size(axis) + 1}, index_dtype()), coordinates(0), {}};
  const Expr order = derived(kLineOrder, along,
                             [&] { return order_of(coordinates(axis), index_bits(size(axis))); });
  const Expr offsets = derived(kLineOffsets, along, [&] {
    return searchsorted(gather(coordinates(axis), order, 0),
                        cast(iota(size(axis) + 1, device()), index_dtype()));
  });
  const Expr minors =
      derived(kLineMinors, along, [&] { return gather(coordinates(1 - axis), order, 0); });
  return {offsets, minors, order};
}

Expr Pattern::checked_zeros(const Shape& shape, DType dtype) const {
  Expr zeros = full(shape, false, dtype, device());
  if (entries() == 0 && !is_compressed()) return zeros;
  const Expr witness = entries() == 0 ? checked_offsets() : coordinates(stored_axis(1));
  return where(reshape(less(slice(witness, 0, 0, 1), 0), {}), zeros, zeros);
}

}  // namespace vj
