#include "ops/reindex/index_space.h"

namespace vj {
namespace {

using Wide = __int128;

constexpr double kMaxPadded = 8;                  // times the array, since it may have to be stored
constexpr int64_t kMaxAffine = int64_t{1} << 60;  // so that no part of an address overflows

constexpr Op kWindow{"reindex", Kind::View};
constexpr Op kWindowOnce{.name = "reindex", .kind = Kind::View, .inlines = true};
constexpr Op kLookUp{"reindex", Kind::Gather};
constexpr Op kLookUpOnce{.name = "reindex", .kind = Kind::Gather, .inlines = true};

// From IndexOp::Add on.
constexpr std::string_view kIndexOpNames[] = {"add",
                                              "subtract",
                                              "multiply",
                                              "truncated_divide",
                                              "fmod",
                                              "bitwise_left_shift",
                                              "bitwise_right_shift",
                                              "bitwise_and",
                                              "bitwise_or",
                                              "bitwise_xor",
                                              "minimum",
                                              "maximum",
                                              "less",
                                              "less_equal",
                                              "greater",
                                              "greater_equal",
                                              "equal",
                                              "not_equal",
                                              "logical_and",
                                              "logical_or"};

int64_t fold_numbers(IndexOp op, int64_t a, int64_t b) {
  using enum IndexOp;
  const bool shifts_out = b < 0 || b > 63;
  switch (op) {
    // clang-format off
    case Add: return static_cast<int64_t>(Wide{a} + b);
    case Subtract: return static_cast<int64_t>(Wide{a} - b);
    case Multiply: return static_cast<int64_t>(Wide{a} * b);
    case Divide: return b == 0 ? 0 : static_cast<int64_t>(Wide{a} / b);
    case Remainder: return b == 0 ? 0 : static_cast<int64_t>(Wide{a} % b);
    case ShiftLeft: return shifts_out ? 0 : a << b;
    case ShiftRight: return a >> (shifts_out ? 63 : b);
    case BitAnd: return a & b;
    case BitOr: return a | b;
    case BitXor: return a ^ b;
    case Min: return std::min(a, b);
    case Max: return std::max(a, b);
    case Less: return a < b;
    case AtMost: return a <= b;
    case Greater: return a > b;
    case AtLeast: return a >= b;
    case Equal: return a == b;
    case Differ: return a != b;
    case And: return a != 0 && b != 0;
    default: return a != 0 || b != 0;
      // clang-format on
  }
}

DType type_for(const Term& term) {
  return term.low >= INT32_MIN && term.high <= INT32_MAX ? DType::Int32 : DType::Int64;
}

DType type_for(const Term& a, const Term& b) { return std::max(type_for(a), type_for(b)); }

// A term with only bounds. If they are past 64 bits, it may wrap.
Term between(std::initializer_list<Wide> ends) {
  const auto [low, high] = std::minmax(ends);
  if (low < INT64_MIN || high > INT64_MAX) return {INT64_MIN, INT64_MAX};
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Term bounds_of(IndexOp op, const Term& a, const Term& b) {
  using enum IndexOp;
  const Wide low = a.low, high = a.high;
  const Wide magnitude = std::max(-low, high), divisor = std::max(-Wide{b.low}, Wide{b.high});
  switch (op) {
    case Add:
      return between({low + b.low, high + b.high});
    case Subtract:
      return between({low - b.high, high - b.low});
    case Multiply:
      return between({low * b.low, low * b.high, high * b.low, high * b.high});
    case Divide:
      if (b.low <= 0) return between({-magnitude, magnitude});
      return between({low / b.low, low / b.high, high / b.low, high / b.high});
    case Remainder:
      return between({low < 0 ? -divisor : 0, std::max<Wide>(divisor - 1, 0)});
    case ShiftLeft:
      return {INT64_MIN, INT64_MAX};
    case ShiftRight:
      return between({low, high, 0});
    case Min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case BitAnd:
      if (a.low >= 0 || b.low >= 0) return {0, b.low >= 0 ? b.high : a.high};
      [[fallthrough]];
    case BitOr:
    case BitXor:
      return type_for(a, b) == DType::Int32 ? Term{INT32_MIN, INT32_MAX}
                                            : Term{INT64_MIN, INT64_MAX};
    default:
      return {0, 1};
  }
}

bool is_within(const Term& term, int64_t size) { return term.low >= 0 && term.high < size; }

}  // namespace

Expr both(const Expr& a, const Expr& b) { return a && b ? a & b : a ? a : b; }

Term IndexSpace::coordinate(size_t axis) const {
  Term term = number(0);
  term.high = shape_[axis] - 1;
  term.map.strides[axis] = shape_[axis] > 1 ? 1 : 0;
  return term;
}

Term IndexSpace::linear(const Layout& map) const {
  Term term = number(map.offset);
  for (size_t d = 0; d < shape_.size(); ++d)
    term = apply(IndexOp::Add, term, apply(IndexOp::Multiply, coordinate(d), map.strides[d]));
  return term;
}

// scale * a + other * b, unless that is not affine or is too large.
std::optional<Term> IndexSpace::affine_term(int64_t scale, const Term& a, int64_t other,
                                            const Term& b) const {
  if (a.array || b.array) return std::nullopt;
  const auto is_large = [](Wide x) { return x < -kMaxAffine || x > kMaxAffine; };
  Wide low = Wide{scale} * a.map.offset + Wide{other} * b.map.offset, high = low;
  Layout map{static_cast<int64_t>(low), {}};
  for (size_t d = 0; d < shape_.size(); ++d) {
    const Wide step = Wide{scale} * a.map.strides[d] + Wide{other} * b.map.strides[d];
    if (is_large(step)) return std::nullopt;
    (step < 0 ? low : high) += step * (shape_[d] - 1);
    map.strides.push_back(static_cast<int64_t>(step));
  }
  if (is_large(low) || is_large(high)) return std::nullopt;
  return Term{static_cast<int64_t>(low), static_cast<int64_t>(high), std::move(map)};
}

// A coordinate of a matrix at the row-major position `a`. The scheduler finds that by cutting an
// axis in two or by a multiplication, never by dividing.
Term IndexSpace::digit(IndexOp op, const Term& a, int64_t radix) const {
  const bool row = op == IndexOp::Divide;
  if (a.high < radix) return row ? number(0) : a;
  if (radix == 1) return row ? a : number(0);
  Term term = row ? Term{a.low / radix, a.high / radix} : Term{0, radix - 1};
  const Layout pick{0, {row ? 1 : 0, row ? 0 : 1}};
  term.array = view(affine({a.high / radix + 1, radix}, pick, type_for(term), device_), a.map);
  term.map = a.map;
  term.digit = {op, radix, a.high};
  return term;
}

Term IndexSpace::apply(IndexOp op, const Term& a, const Term& b) const {
  using enum IndexOp;
  if (a.is_constant() && b.is_constant()) return number(fold_numbers(op, a.low, b.low));
  if (op == Multiply && a.is_constant()) return apply(op, b, a);
  if (b.is_constant() && b.low >= 0 && b.low < 63) {
    if (op == ShiftLeft) return apply(Multiply, a, int64_t{1} << b.low);
    if (op == ShiftRight && a.low >= 0) return apply(Divide, a, int64_t{1} << b.low);
  }
  std::optional<Term> simple;
  if (op == Add || op == Subtract) simple = affine_term(1, a, op == Add ? 1 : -1, b);
  if (op == Multiply && b.is_constant()) simple = affine_term(b.low, a, 0, b);
  if ((op == Divide || op == Remainder) && !a.array && is_within(a, kMaxElements / 2) &&
      b.is_constant() && b.low > 0)
    simple = digit(op, a, b.low);
  if (simple) return *simple;

  Term term = bounds_of(op, a, b);
  const std::string_view name = kIndexOpNames[static_cast<int>(op) - static_cast<int>(Add)];
  if (op == And || op == Or) {
    const Expr first = truth(a);
    term.array = binary(name, first, truth(b));
    const auto decides = [&] { return op == Or ? first : unary("logical_not", first); };
    term.valid = both(a.valid, b.valid ? decides() | b.valid : Expr{});
    return term;
  }
  const DType dtype = std::max(type_for(a, b), type_for(term));
  term.array = binary(name, numbers(a, dtype), numbers(b, dtype));
  term.valid = both(a.valid, b.valid);
  return term;
}

Term IndexSpace::choose(const Term& condition, const Term& a, const Term& b) const {
  if (condition.is_constant()) return condition.low != 0 ? a : b;
  Term term = between({a.low, a.high, b.low, b.high});
  const Expr test = truth(condition);
  term.array = where(test, numbers(a, type_for(term)), numbers(b, type_for(term)));
  const auto validity = [](const Term& x) { return x.valid ? Operand(x.valid) : Operand(true); };
  term.valid =
      both(condition.valid, a.valid || b.valid ? where(test, validity(a), validity(b)) : Expr{});
  return term;
}

Term IndexSpace::read_extra(const Expr& extra, const Terms& indices) const {
  const Scalar least = lowest(extra->dtype), most = highest(extra->dtype);
  Term term = between({convert<Wide>(least), convert<Wide>(most)});
  term.array = read(extra, indices);
  term.valid = inside(indices, extra->shape);
  return term;
}

Term IndexSpace::run(const IndexProgram& program, const Shape& x, const Exprs& extras) const {
  using enum IndexOp;
  Terms stack;
  const auto pop = [&](size_t count) {
    const auto first = stack.end() - static_cast<std::ptrdiff_t>(count);
    Terms operands(std::make_move_iterator(first), std::make_move_iterator(stack.end()));
    stack.erase(first, stack.end());
    return operands;
  };
  const auto next = [&](const IndexStep& step) {
    const auto [op, value] = step;
    if (op == Number) return number(value);
    if (op == Coordinate) return coordinate(value);
    if (op == XShape || op == YShape) return number((op == XShape ? x : shape_)[value]);
    if (op == XStride || op == YStride)
      return number(row_major_strides(op == XStride ? x : shape_)[value]);
    if (op == Extra) return read_extra(extras[value], pop(extras[value]->rank()));
    const Terms of = pop(op == Choose ? 3 : op == Abs ? 1 : 2);
    if (op == Abs) return apply(Max, of[0], apply(Subtract, number(0), of[0]));
    return op == Choose ? choose(of[0], of[1], of[2]) : apply(op, of[0], of[1]);
  };
  for (const IndexStep& step : program) stack.push_back(next(step));
  return std::move(stack.back());
}

Shape IndexSpace::shape_along(const Layout& map) const {
  Shape shape = shape_;
  for (size_t d = 0; d < shape.size(); ++d) shape[d] = map.strides[d] == 0 ? 1 : shape[d];
  return shape;
}

Expr IndexSpace::numbers(const Term& term, DType dtype) const {
  if (term.array) return cast(term.array, dtype);
  if (term.is_constant()) return full({}, term.low, dtype, device_);
  return affine(shape_along(term.map), term.map, dtype, device_);
}

Expr IndexSpace::truth(const Term& term) const {
  return cast(term.array ? term.array : numbers(term, type_for(term)), DType::Bool);
}

Expr IndexSpace::inside(const Terms& indices, const Shape& shape) const {
  Expr found;
  for (size_t d = 0; d < shape.size(); ++d) {
    found = both(found, indices[d].valid);
    if (is_within(indices[d], shape[d])) continue;
    found = both(
        found,
        binary("within", numbers(indices[d], type_for(indices[d], number(shape[d]))), shape[d]));
  }
  return found;
}

Expr IndexSpace::view(const Expr& x, const Layout& map, bool once) const {
  return make_node({once ? &kWindowOnce : &kWindow, x->dtype, shape_along(map),
                    ViewAttributes{map.offset, map.strides}},
                   {x});
}

GatherIndices IndexSpace::gather_indices(const Terms& indices, const Shape& shape) const {
  GatherIndices at{Shape(shape_.size(), 1)};
  for (size_t d = 0; d < shape.size(); ++d) {
    const Term& index = indices[d];
    const Dims& steps = index.map.strides;
    const int64_t axis = std::ranges::find(steps, 1) - steps.begin();
    const bool walks = !index.array && axis < std::ssize(steps) && shape_[axis] == shape[d] &&
                       index.low == 0 && index.high == shape[d] - 1 &&
                       std::ranges::count(at.axes, axis) == 0;
    // Something must be indexed, even if the array is walked whole.
    const bool is_last_chance = d + 1 == shape.size() && at.indices.empty();
    at.axes.push_back(walks && !is_last_chance ? axis : kIndexed);
    const Expr values = numbers(index, type_for(index));
    if (at.axes.back() == kIndexed) at.indices.push_back(values);
    at.shape = broadcast_shapes("reindex", at.shape, values->shape);
  }
  return at;
}

Expr IndexSpace::read(const Expr& x, const Terms& indices, bool once) const {
  if (x->size() == 0) return full({}, false, x->dtype, device_);
  const Dims strides = row_major_strides(x->shape);
  std::optional<Term> position = number(0);
  for (size_t d = 0; d < indices.size() && position; ++d) {
    const bool fits = is_within(indices[d], x->shape[d]);
    position = fits ? affine_term(1, *position, strides[d], indices[d]) : std::nullopt;
  }
  if (position) return view(x, position->map, once);
  const GatherIndices gathered = gather_indices(indices, x->shape);
  return make_node(
      {once ? &kLookUpOnce : &kLookUp, x->dtype, gathered.shape, gathered.attributes()},
      chained({x}, gathered.indices));
}

// Affine indices make a view of the padded array, whose loads keep their affine addresses.
Expr IndexSpace::read_or(const Expr& x, const Terms& indices, const Expr& fill, bool once) const {
  Shape padded;
  Box place;
  Terms moved;
  double size = 1;
  const auto is_affine = [](const Term& index) {
    return index.is_affine() && index.low > -kMaxElements && index.high < kMaxElements;
  };
  for (size_t d = 0; d < indices.size() && is_affine(indices[d]); ++d) {
    const int64_t before = std::max<int64_t>(-indices[d].low, 0);
    size *= static_cast<double>(
        padded.emplace_back(before + std::max(indices[d].high + 1, x->shape[d])));
    place.push_back({before, 1, x->shape[d]});
    moved.push_back(apply(IndexOp::Add, indices[d], before));
  }
  if (moved.size() == indices.size() && fill->shape.empty() && x->size() > 0 &&
      size <= std::min<double>(kMaxPadded * static_cast<double>(x->size()), kMaxElements))
    return read(padded == x->shape ? x : with_slice(broadcast_to(fill, padded), place, x), moved,
                once);
  const Expr kept = inside(indices, x->shape), found = read(x, indices, once);
  return kept ? where(kept, found, fill) : found;
}

}  // namespace vj
