#include <cmath>

#include "ops/recording.h"
#include "ops/support.h"

namespace vj {
namespace {

constexpr Op kConstant{"full", Kind::Constant};
constexpr Op kIota{"iota", Kind::Iota};

uint64_t bits_of(const Scalar& value, DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return convert<bool>(value) ? 1 : 0;
    case DType::Float32:
      return std::bit_cast<uint32_t>(convert<float>(value));
    case DType::Float64:
      return std::bit_cast<uint64_t>(convert<double>(value));
    case DType::UInt64:
      return convert<uint64_t>(value);
    default:
      return convert<int64_t>(value);
  }
}

}  // namespace

Expr full(Shape shape, const Scalar& value, DType dtype, Device device) {
  check_holds("full", dtype, value);
  if (is_complex(dtype)) {
    const auto z = is_complex(value) ? std::get<std::complex<double>>(value) : to_double(value);
    return binary("complex", full(std::move(shape), z.real(), part_type(dtype), device),
                  full({}, z.imag(), part_type(dtype), device));
  }
  if (arithmetic_type(dtype) != dtype) {
    // The kernel rounds it, once. From float32 if that is exact, as GPUs convert float64 slowly.
    const bool exact = convert<float>(value) == convert<double>(value);
    return cast(full(std::move(shape), value, exact ? DType::Float32 : DType::Float64, device),
                dtype);
  }
  Expr node = make_node({&kConstant, dtype, std::move(shape)}, {}, device);
  node->bits = bits_of(value, dtype);
  return node;
}

Expr full_of(Shape shape, const Operand& number, DType dtype, Device device) {
  if (number.variable < 0) return full(std::move(shape), number.scalar, dtype, device);
  if (is_integer(dtype)) property_of(number, [=](const Scalar& x) { return holds(dtype, x); });
  const DType held = dtype == DType::Float32 ? dtype : DType::Float64;
  const auto index = static_cast<uint64_t>(number.variable);
  return cast(recording->add({Variable::Source::Float, index, held, std::move(shape), device},
                             number.scalar),
              dtype);
}

Expr full_like(const Expr& x, const Scalar& value) {
  return full(x->shape, value, x->dtype, x->device);
}

Expr iota(int64_t length, Device device) {
  return make_node({&kIota, DType::Int64, {length}}, {}, device);
}

// One that has a value may have been lent to another library, and written to.
bool is_iota(const Expr& x) {
  const Node* node = x.get();
  while (!node->evaluated() && node->kind() == Kind::View && node->keeps_positions())
    node = node->inputs[0].input.get();
  return !node->evaluated() && node->op == &kIota && node->attributes.empty();
}

Expr affine(Shape shape, const Layout& map, DType dtype, Device device) {
  return make_node({&kIota, dtype, std::move(shape), ViewAttributes{map.offset, map.strides}}, {},
                   device);
}

Expr arange(const Scalar& start, const Scalar& stop, const Scalar& step, DType dtype,
            Device device) {
  const auto is_whole = [](const Scalar& value) { return std::holds_alternative<int64_t>(value); };
  const bool whole = is_whole(start) && is_whole(stop) && is_whole(step);
  // long double holds every int64 exactly.
  const long double steps = whole ? (convert<long double>(stop) - convert<long double>(start)) /
                                        convert<long double>(step)
                                  : (to_double(stop) - to_double(start)) / to_double(step);
  if (!std::isfinite(steps) || steps > kMaxElements) {
    fail(ErrorKind::Value, "arange: cannot count from {} to {} in steps of {}", to_string(start),
         to_string(stop), to_string(step));
  }
  const auto count = static_cast<int64_t>(std::max(std::ceil(steps), 0.0L));
  if (whole && to_double(start) == 0 && to_double(step) == 1)
    return cast(iota(count, device), dtype);
  const Expr index = cast(iota(count, device), whole ? DType::Int64 : DType::Float64);
  return cast(index * step + start, dtype);
}

}  // namespace vj
