// Elementwise ops. Each is a row of one table, from which both back ends and the binding follow.
#pragma once

#include <span>

#include "ops/operand.h"

namespace vj {

// What a partial derivative may use, each at least as wide as float32.
//
// Complex `x`, `y` and `out` are conjugated. The rule for real numbers then gives a holomorphic
// function's gradient in PyTorch's convention.
struct Point {
  Expr g;  // the gradient for `out`
  Expr x, y;
  Expr out;
  const Node* node;  // that `out` is the value of
};

// The dtypes that an op takes, works in and gives.
struct Typing {
  enum Takes : uint8_t { kBool = 1, kInteger = 2, kFloat = 4, kComplex = 8 };  // by kind_of
  enum class Works : uint8_t {
    Promoted,  // but 16-bit floats are widened
    Inexact,   // likewise, and integers become floats
    Stored,    // likewise, but with no widening
    Bool,
  };
  enum class Gives : uint8_t { Same, Bool, Part, Complex };

  int takes;
  std::string_view expected;  // `takes`, in words
  Works works = Works::Promoted;
  Gives gives = Gives::Same;
};

struct ElementwiseOp : Op {
  using Partial = Expr (*)(const Point&);

  Typing typing;
  int arity;
  std::string_view python;  // the operator that it is: "add" for __add__
  const char* doc;          // null for a row that is not public
  Partial partials[2];      // null, or a null result, means zero
};

std::span<const ElementwiseOp> elementwise_ops();

Expr apply(const ElementwiseOp& op, const Expr& x);
Expr apply(const ElementwiseOp& op, const Operand& x, const Operand& y);

// By name.
Expr unary(std::string_view op, const Expr& x);
Expr binary(std::string_view op, const Operand& x, const Operand& y);

// x * y, as the terms of a contraction. Unlike a plain product, it may be added up unrounded.
Expr terms_of(const Expr& x, const Expr& y);

// The gradient rule of every row.
std::vector<Expr> elementwise_gradient(const Backward& b);

inline Expr operator-(const Expr& x) { return unary("negative", x); }
inline Expr operator+(const Operand& x, const Operand& y) { return binary("add", x, y); }
inline Expr operator-(const Operand& x, const Operand& y) { return binary("subtract", x, y); }
inline Expr operator*(const Operand& x, const Operand& y) { return binary("multiply", x, y); }
inline Expr operator/(const Operand& x, const Operand& y) { return binary("divide", x, y); }
inline Expr operator&(const Operand& x, const Operand& y) { return binary("bitwise_and", x, y); }
inline Expr operator|(const Operand& x, const Operand& y) { return binary("bitwise_or", x, y); }
inline Expr conj(const Expr& x) { return is_complex(x->dtype) ? unary("conj", x) : x; }
inline Expr equal(const Operand& x, const Operand& y) { return binary("equal", x, y); }
inline Expr less(const Operand& x, const Operand& y) { return binary("less", x, y); }
inline Expr at_most(const Operand& x, const Operand& y) { return binary("less_equal", x, y); }

}  // namespace vj
