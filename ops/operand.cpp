#include "ops/operand.h"

#include <cmath>

#include "backend/backend.h"
#include "base/flags.h"

namespace vj {
DType default_float() { return widen_floats ? DType::Float64 : DType::Float32; }

DType default_dtype(const Scalar& value) {
  if (std::holds_alternative<double>(value)) return default_float();
  if (is_complex(value)) return complex_type(default_float());
  if (std::holds_alternative<uint64_t>(value)) return DType::UInt64;
  return std::holds_alternative<bool>(value) ? DType::Bool : DType::Int64;
}

std::string to_string(const Scalar& value) {
  return std::visit(
      []<class Number>(Number number) {
        if constexpr (std::is_arithmetic_v<Number>) {
          return strf("{}", number);
        } else {
          return strf("({}{:+}j)", number.real(), number.imag());
        }
      },
      value);
}

bool holds(DType dtype, const Scalar& value) {
  if (is_complex(value)) return is_complex(dtype);
  if (!is_integer(dtype) || std::holds_alternative<bool>(value)) return true;
  const bool is_signed = info(dtype).category == Category::Signed;
  const int digits = 8 * size_of(dtype) - (is_signed ? 1 : 0);
  if (const auto* real = std::get_if<double>(&value)) {
    const double limit = std::ldexp(1.0, digits);
    return std::trunc(*real) < limit && std::trunc(*real) >= (is_signed ? -limit : 0);
  }
  const auto* whole = std::get_if<int64_t>(&value);
  if (whole == nullptr) return dtype == DType::UInt64;
  if (*whole < 0 && !is_signed) return false;
  return std::cmp_less_equal(std::bit_width<uint64_t>(*whole < 0 ? ~*whole : *whole), digits);
}

void check_holds(std::string_view op, DType dtype, const Scalar& value) {
  if (holds(dtype, value)) return;
  fail(is_complex(value) ? ErrorKind::Type : ErrorKind::Value, "{}: {} does not fit in {}", op,
       to_string(value), name_of(dtype));
}

DType result_type(DType array, const Scalar& number) {
  const DType weak = default_dtype(number);
  if (kind_of(weak) <= kind_of(array)) return array;
  return is_float(array) ? complex_type(array) : weak;
}

DType result_type(std::string_view op, const Operand& a, const Operand& b) {
  if (a.array && b.array) return promote(op, a.array->dtype, b.array->dtype);
  if (!a.array && !b.array) return promote(op, default_dtype(a.scalar), default_dtype(b.scalar));
  return result_type((a.array ? a : b).array->dtype, (a.array ? b : a).scalar);
}

Device device_of(const Operand& a, const Operand& b) {
  if (a.array) return a.array->device;
  return b.array ? b.array->device : default_device();
}

}  // namespace vj
