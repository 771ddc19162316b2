// Dtype rules, broadcasting and the gradient for the rows of elementwise_table.cpp.
#include <unordered_map>

#include "ops/support.h"

namespace vj {
namespace {

using Typing = ElementwiseOp::Typing;

const ElementwiseOp& find_op(std::string_view name) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, const ElementwiseOp*> ops;
    for (const ElementwiseOp& op : elementwise_ops()) ops.emplace(op.name, &op);
    return ops;
  }();
  return *kByName.at(name);
}

// The dtype that the arguments are taken in, given their promoted one.
DType argument_type(const ElementwiseOp& op, DType dtype) {
  const auto need = [&](bool met, std::string_view what) {
    if (!met) fail(ErrorKind::Type, "{}: needs {}, got {}", op.name, what, name_of(dtype));
    return dtype;
  };
  switch (op.typing) {
    case Typing::Numeric:
      return need(dtype != DType::Bool, "integers or floats");
    case Typing::Real:
      return real_type(op.name, dtype);
    case Typing::Bits:
      return need(!is_float(dtype), "integers or bool");
    case Typing::Integer:
      return need(is_integer(dtype), "integers");
    case Typing::Logic:
      return DType::Bool;
    default:
      return dtype;
  }
}

Expr make(const ElementwiseOp& op, DType dtype, Shape shape, Exprs inputs) {
  for (const Expr& input : inputs) refuse_fp8(op.name, input->dtype);
  const DType result = op.typing == Typing::Compare ? DType::Bool : dtype;
  return make_node({&op, result, std::move(shape), {static_cast<int64_t>(arithmetic_type(dtype))}},
                   std::move(inputs));
}

// The op that raises to `exponent` more cheaply than pow, or null.
const char* cheaper_power(double exponent, DType dtype) {
  if (exponent == 2) return "square";
  if (exponent == 3) return "cube";
  if (!is_float(dtype)) return nullptr;
  if (exponent == 0.5) return "sqrt";
  if (exponent == -0.5) return "rsqrt";
  return exponent == -1 ? "reciprocal" : nullptr;
}

}  // namespace

Expr apply(const ElementwiseOp& op, const Expr& x) {
  return make(op, argument_type(op, x->dtype), x->shape, {x});
}

Expr apply(const ElementwiseOp& op, const Operand& x, const Operand& y) {
  DType dtype = argument_type(op, result_type(op.name, x, y));
  if (x.array && !y.array && op.name == "pow" && !is_fp8(dtype)) {
    const char* cheaper = cheaper_power(to_double(y.scalar), dtype);
    if (cheaper != nullptr) return unary(cheaper, cast(x.array, dtype));
  }
  for (const Operand* operand : {&x, &y}) {
    if (operand->array || holds(dtype, operand->scalar)) continue;
    if (op.typing != Typing::Compare) {
      fail(ErrorKind::Value, "{}: {} does not fit in {}; cast the array with astype", op.name,
           to_string(operand->scalar), name_of(dtype));
    }
    // Beyond the whole range of the array's dtype, so rounding cannot change the answer.
    const bool above = to_double(operand->scalar) > 0;
    const Operand far(above ? 0x1p100 : -0x1p100);
    return operand == &x ? apply(op, far, y) : apply(op, x, far);
  }
  const Device device = device_of(x, y);
  Exprs inputs;
  inputs.reserve(2);
  for (const Operand* operand : {&x, &y}) {
    inputs.push_back(operand->array ? operand->array
                                    : full({}, operand->scalar, arithmetic_type(dtype), device));
  }
  Shape shape = broadcast_shapes(op.name, inputs[0]->shape, inputs[1]->shape);
  return make(op, dtype, std::move(shape), std::move(inputs));
}

Expr unary(std::string_view op, const Expr& x) { return apply(find_op(op), x); }

Expr binary(std::string_view op, const Operand& x, const Operand& y) {
  return apply(find_op(op), x, y);
}

Exprs elementwise_gradient(const Backward& b) {
  const auto& op = static_cast<const ElementwiseOp&>(*b.output->op);
  const DType dtype = arithmetic_type(b.output->dtype);
  const Point point{cast(b.seed, dtype), cast(b[0], dtype),
                    op.arity > 1 ? cast(b[1], dtype) : Expr{}, cast(b.output, dtype)};
  Exprs gradients(op.arity);
  for (int i = 0; i < op.arity; ++i) {
    if (b.wanted[i] && op.partials[i] != nullptr) gradients[i] = op.partials[i](point);
  }
  return gradients;
}

}  // namespace vj
