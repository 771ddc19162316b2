#include "base/routines.h"

#include <array>

namespace vj {

std::vector<MatrixRoutine::Array> MatrixRoutine::inputs() const {
  if (kind == Kind::LuSolve) return {{dtype, m * m}, {DType::Int32, m}, {dtype, m * n}};
  if (kind == Kind::TriangularSolve) return {{dtype, m * m}, {dtype, m * n}};
  return {{dtype, m * n}};
}

std::vector<MatrixRoutine::Array> MatrixRoutine::outputs() const {
  const Array matrix{dtype, m * n}, status{DType::Int32, 1}, values{part_type(dtype), k()};
  const auto if_wanted = [&](int64_t size) { return Array{dtype, has_vectors ? size : 1}; };
  switch (kind) {
    case Kind::Cholesky:
      return {matrix, status};
    case Kind::Lu:
      return {matrix, {DType::Int32, m}, status};
    case Kind::Qr:
      return {matrix, {dtype, m * vectors()}};
    case Kind::Eigh:
      return {matrix, values, status};
    case Kind::Svd:
      return {if_wanted(m * vectors()), values, if_wanted(n * n), status};
    case Kind::Eig:
      return {if_wanted(n * n), {dtype, is_complex(dtype) ? n : 2 * n}, status};
    default:
      return {matrix};
  }
}

std::string_view name_of(MatrixRoutine::Kind kind) {
  constexpr std::array kNames{"cholesky", "lu",   "lu_solve", "solve_triangular",
                              "qr",       "eigh", "svd",      "eig"};
  return kNames[static_cast<size_t>(kind)];
}

std::string_view name_of(FourierTransform::Kind kind) {
  constexpr std::array kNames{"fft", "ifft", "rfft", "irfft"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace vj
