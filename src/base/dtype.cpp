#include "base/dtype.h"

#include <algorithm>

#include "base/error.h"

namespace vj {

std::optional<DType> find_dtype(std::string_view name) {
  for (const DTypeInfo& row : kDTypes) {
    if (row.name == name) return row.dtype;
  }
  return std::nullopt;
}

DType promote(std::string_view op, DType a, DType b) {
  if (a == b || b == DType::Bool) return a;
  if (a == DType::Bool) return b;
  if (is_complex(a) || is_complex(b)) return std::max(complex_type(a), complex_type(b));
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (info(a).category == info(b).category) {
    if (size_of(a) == size_of(b)) return DType::Float32;  // two float formats of one width
    return size_of(a) > size_of(b) ? a : b;
  }
  const bool a_signed = info(a).category == Category::Signed;
  const int bytes = std::max(size_of(a_signed ? a : b), 2 * size_of(a_signed ? b : a));
  for (const DTypeInfo& row : kDTypes) {
    if (row.category == Category::Signed && row.bytes == bytes) return row.dtype;
  }
  fail(ErrorKind::Type, "{}: no integer dtype holds both {} and {}; cast one with astype", op,
       name_of(a), name_of(b));
}

}  // namespace vj
