// Elementwise ops. Each is a row of one table, from which both back ends and the binding follow.
#pragma once

#include <span>

#include "ops/operand.h"

namespace vj {

// What a partial derivative may use, each at least as wide as float32.
struct Point {
  Expr g;  // the gradient for `out`
  Expr x, y;
  Expr out;
};

struct ElementwiseOp : Op {
  enum class Typing : uint8_t {
    Any,      // the result has the promoted dtype
    Numeric,  // likewise, but not bool
    Real,     // likewise, but integers become floats
    Bits,     // integers and bool only
    Integer,  // integers only
    Compare,  // gives bool
    Logic,    // takes its arguments as bool
  };
  using Partial = Expr (*)(const Point&);

  Typing typing;
  int arity;
  std::string_view python;  // the operator that it is: "add" for __add__
  Partial partials[2];      // null means zero
};

std::span<const ElementwiseOp> elementwise_ops();

Expr apply(const ElementwiseOp& op, const Expr& x);
Expr apply(const ElementwiseOp& op, const Operand& x, const Operand& y);

// By name.
Expr unary(std::string_view op, const Expr& x);
Expr binary(std::string_view op, const Operand& x, const Operand& y);

// The gradient rule of every row.
std::vector<Expr> elementwise_gradient(const Backward& b);

inline Expr operator-(const Expr& x) { return unary("negative", x); }
inline Expr operator+(const Operand& x, const Operand& y) { return binary("add", x, y); }
inline Expr operator-(const Operand& x, const Operand& y) { return binary("subtract", x, y); }
inline Expr operator*(const Operand& x, const Operand& y) { return binary("multiply", x, y); }
inline Expr operator/(const Operand& x, const Operand& y) { return binary("divide", x, y); }
inline Expr operator&(const Operand& x, const Operand& y) { return binary("bitwise_and", x, y); }
inline Expr operator|(const Operand& x, const Operand& y) { return binary("bitwise_or", x, y); }
inline Expr equal(const Operand& x, const Operand& y) { return binary("equal", x, y); }
inline Expr less(const Operand& x, const Operand& y) { return binary("less", x, y); }
inline Expr at_most(const Operand& x, const Operand& y) { return binary("less_equal", x, y); }

}  // namespace vj
