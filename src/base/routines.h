// The calls of LAPACK and of an FFT, or their counterparts on a GPU, as plain data.
//
// Each takes `batch` dense arrays, one after another, and leaves its inputs as they are. A launch's
// arguments are the inputs and then the outputs.
#pragma once

#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace vj {

// Matrices are in column-major order. Below, k is min(m, n), and `info` an int32 that is 0 if the
// routine has succeeded.
struct MatrixRoutine {
  enum class Kind : uint8_t {
    Cholesky,         // a -> its lower factor, info
    Lu,               // a -> both factors, int32 pivots counted from 1, info
    LuSolve,          // those two, b (m, n) -> x. If `transposes`, by the conjugate transpose
    TriangularSolve,  // a (m, m), b (m, n) -> x. If `transposes`, by the transpose
    Qr,               // a (m, n) -> r above its reflectors, q (m, k); if `is_full`, q (m, m)
    Eigh,             // a -> vectors, values, info
    Svd,              // a (m, n) with m >= n -> u, values, v, info; v is V' on the CPU
    // a -> vectors, values, info. A real matrix gives the values' real parts and then their
    // imaginary ones. The two parts of a complex pair's first vector are then its two columns.
    Eig,
  };

  struct Array {
    DType dtype;
    int64_t size;  // for one matrix

    int64_t bytes() const { return size * size_of(dtype); }
  };

  Kind kind;
  DType dtype;
  int64_t batch, m, n;
  bool has_vectors = false, is_full = false;
  bool transposes = false, is_lower = false, has_unit_diagonal = false;

  int64_t k() const { return std::min(m, n); }
  int64_t vectors() const { return is_full ? m : k(); }  // in q or u
  std::vector<Array> inputs() const;
  std::vector<Array> outputs() const;
};

// Over up to three last axes, with no scaling.
struct FourierTransform {
  enum class Kind : uint8_t { Forward, Inverse, FromReal, ToReal };

  Kind kind;
  DType dtype;  // complex
  int64_t batch;
  Shape sizes;  // of the signal. The spectrum of a real one has n / 2 + 1 for the last

  bool is_forward() const { return kind == Kind::Forward || kind == Kind::FromReal; }
  DType input_type() const { return kind == Kind::FromReal ? part_type(dtype) : dtype; }
  DType output_type() const { return kind == Kind::ToReal ? part_type(dtype) : dtype; }

  Shape spectrum() const {
    Shape shape = sizes;
    if (kind == Kind::FromReal || kind == Kind::ToReal) shape.back() = shape.back() / 2 + 1;
    return shape;
  }
};

std::string_view name_of(MatrixRoutine::Kind kind);
std::string_view name_of(FourierTransform::Kind kind);

}  // namespace vj
