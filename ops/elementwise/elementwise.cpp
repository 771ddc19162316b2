// Dtype rules, broadcasting and the gradient for the rows of table.cpp.
#include <algorithm>
#include <array>

#include "ops/recording.h"
#include "ops/reduce/scaling.h"

namespace vj {
namespace {

using Works = Typing::Works;
using Gives = Typing::Gives;

const ElementwiseOp& find_op(std::string_view name) {
  // Most nodes of a gradient or a composed op come through here, so a cheap hash finds a bucket.
  constexpr size_t kBuckets = 128;
  const auto bucket = [](std::string_view text) {
    return (text.size() + 5 * text.front() + 17 * text.back()) % kBuckets;
  };
  static const auto kByName = [&] {
    std::array<std::vector<const ElementwiseOp*>, kBuckets> ops;
    for (const ElementwiseOp& op : elementwise_ops()) ops[bucket(op.name)].push_back(&op);
    return ops;
  }();
  for (const ElementwiseOp* op : kByName[bucket(name)]) {
    if (op->name == name) return *op;
  }
  fail(ErrorKind::Internal, "varjit has a bug, please report it: no elementwise op {}", name);
}

// The dtype that the arguments are taken in, given their promoted one.
DType argument_type(const ElementwiseOp& op, DType dtype) {
  const Typing& typing = op.typing;
  if ((typing.takes & 1 << kind_of(dtype)) == 0)
    fail(ErrorKind::Type, "{}: needs {}, got {}", op.name, typing.expected, name_of(dtype));
  if (typing.works == Works::Promoted) return dtype;
  return typing.works == Works::Bool ? DType::Bool : inexact_type(op.name, dtype);
}

DType result_of(Gives gives, DType dtype) {
  if (gives == Gives::Same) return dtype;
  if (gives == Gives::Bool) return DType::Bool;
  return gives == Gives::Part ? part_type(dtype) : complex_type(dtype);
}

// Whether the last digits of a large integer can matter, as they do to its sine or to a difference.
bool needs_all_digits(const ElementwiseOp& op) {
  constexpr std::array<std::string_view, 5> kCancelling{"add", "subtract", "remainder", "fmod",
                                                        "floor_divide"};
  return op.arity == 1 || op.typing.gives == Gives::Bool ||
         std::ranges::count(kCancelling, op.name) > 0;
}

// The dtype that the formula is computed in, for arguments that are taken in `dtype`.
DType working_type(const ElementwiseOp& op, DType dtype, const Expr& x, const Expr& y = {}) {
  if (op.typing.works == Works::Stored) return dtype;
  const auto would_round = [](const Expr& array) {
    return array && is_integer(array->dtype) && exact_type(array->dtype) == DType::Float64;
  };
  const bool widens = is_float(dtype) && (would_round(x) || would_round(y)) && needs_all_digits(op);
  return widens ? DType::Float64 : arithmetic_type(dtype);
}

Expr make(const ElementwiseOp& op, DType dtype, DType working, const Shape& shape,
          std::span<const Expr> inputs) {
  for (const Expr& input : inputs) {
    if (is_fp8(input->dtype)) refuse_fp8(op.name, input->dtype);
  }
  return make_node({&op, result_of(op.typing.gives, dtype), shape, ElementwiseAttributes{working}},
                   inputs);
}

// The op that raises to `exponent` more cheaply than pow, or null.
const char* cheaper_power(const Scalar& number, DType dtype) {
  const double exponent = is_complex(number) ? 0 : to_double(number);
  if (exponent == 2) return "square";
  if (exponent == 3) return "cube";
  if (!is_inexact(dtype)) return nullptr;
  if (exponent == 0.5) return is_float(dtype) ? "pow_half" : "sqrt";
  if (exponent == -0.5) return is_float(dtype) ? "pow_minus_half" : "rsqrt";
  if (is_float(dtype) && exponent == 4) return "pow_four";
  if (is_float(dtype) && exponent == 5) return "pow_five";
  if (is_float(dtype) && exponent == 6) return "pow_six";
  return exponent == -1 ? "reciprocal" : nullptr;
}

}  // namespace

Expr apply(const ElementwiseOp& op, const Expr& x) {
  const DType dtype = argument_type(op, x->dtype);
  return make(op, dtype, working_type(op, dtype, x), x->shape, {&x, 1});
}

Expr apply(const ElementwiseOp& op, const Operand& x, const Operand& y) {
  const DType dtype = argument_type(op, result_type(op.name, x, y));
  if (x.array && !y.array && op.algebra == Algebra::Power && !is_fp8(dtype)) {
    const char* cheaper = property_of(y, [=](const Scalar& p) { return cheaper_power(p, dtype); });
    if (cheaper != nullptr) return unary(cheaper, cast(x.array, dtype));
  }
  for (const Operand* operand : {&x, &y}) {
    if (operand->array || holds(dtype, operand->scalar)) continue;
    if (op.typing.gives != Gives::Bool) {
      fail(ErrorKind::Value, "{}: {} does not fit in {}; cast the array with astype", op.name,
           to_string(operand->scalar), name_of(dtype));
    }
    // Beyond the whole range of the array's dtype, so rounding cannot change the answer.
    const bool above = to_double(operand->scalar) > 0;
    const Operand far(above ? 0x1p100 : -0x1p100);
    return operand == &x ? apply(op, far, y) : apply(op, x, far);
  }
  const Device device = device_of(x, y);
  const DType working = working_type(op, dtype, x.array, y.array);
  const auto input = [&](const Operand& operand) {
    return operand.array ? operand.array : full_of({}, operand, arithmetic_type(working), device);
  };
  const std::array<Expr, 2> inputs{input(x), input(y)};
  const Shape &left = inputs[0]->shape, &right = inputs[1]->shape;
  if (right.empty() || left == right) return make(op, dtype, working, left, inputs);
  return make(op, dtype, working, broadcast_shapes(op.name, left, right), inputs);
}

Expr unary(std::string_view op, const Expr& x) { return apply(find_op(op), x); }

Expr binary(std::string_view op, const Operand& x, const Operand& y) {
  return apply(find_op(op), x, y);
}

Exprs elementwise_gradient(const Backward& b) {
  const auto& op = static_cast<const ElementwiseOp&>(*b.output->op);
  const DType taken = arithmetic_type(b.attributes<ElementwiseAttributes>().computed_in);
  const DType given = arithmetic_type(b.output->dtype);
  const Point point{cast(b.seed, given), conj(cast(b[0], taken)),
                    op.arity > 1 ? conj(cast(b[1], taken)) : Expr{}, conj(cast(b.output, given)),
                    b.output.get()};
  Exprs gradients(op.arity);
  for (int i = 0; i < op.arity; ++i) {
    if (b.wanted[i] && op.partials[i] != nullptr) gradients[i] = op.partials[i](point);
  }
  return gradients;
}

}  // namespace vj
