// Arguments that may be arrays or plain numbers.
#pragma once

#include <complex>
#include <concepts>
#include <variant>

#include "graph/node.h"

namespace vj {

// A number with a kind but no dtype: it takes that of the array beside it. uint64_t holds only the
// values that int64_t cannot.
using Scalar = std::variant<bool, int64_t, uint64_t, double, std::complex<double>>;

struct Operand {
  Operand(Expr expr) : array(std::move(expr)) {}
  Operand(Scalar value) : scalar(value) {}
  Operand(double value) : scalar(value) {}
  Operand(bool value) : scalar(value) {}
  template <std::signed_integral T>
  Operand(T value) : scalar(int64_t{value}) {}

  Expr array;  // null for a scalar
  Scalar scalar;
  int variable = -1;  // which of a recorded call's floats the scalar is, if it is one
};

DType default_float();
DType default_dtype(const Scalar& value);
inline bool is_complex(const Scalar& value) {
  return std::holds_alternative<std::complex<double>>(value);
}

// Of its real part.
template <class T>
T convert(const Scalar& value) {
  return std::visit(
      []<class Number>(Number number) {
        if constexpr (std::is_arithmetic_v<Number>) {
          return static_cast<T>(number);
        } else {
          return static_cast<T>(number.real());
        }
      },
      value);
}
inline double to_double(const Scalar& value) { return convert<double>(value); }
std::string to_string(const Scalar& value);

// Whether `dtype` can stand for `value`: a float always can, if only by rounding.
bool holds(DType dtype, const Scalar& value);

void check_holds(std::string_view op, DType dtype, const Scalar& value);

// The dtype of a result that mixes the two.
DType result_type(DType array, const Scalar& number);
DType result_type(std::string_view op, const Operand& a, const Operand& b);

// The device of whichever is an array, or else the default one.
Device device_of(const Operand& a, const Operand& b);

}  // namespace vj
