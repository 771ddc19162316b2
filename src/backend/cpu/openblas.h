// The OpenBLAS library, and who may use it when.
#pragma once

#include <complex>

#include "backend/cpu/workers.h"
#include "base/dtype.h"
#include "base/scope.h"

namespace vj {

template <class T>
struct Matrix {
  T* data;
  int64_t leading;          // the stride of rows
  bool transposed = false;  // `leading` is that of columns instead

  Matrix from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * leading + row : row * leading + column), leading,
            transposed};
  }
};

// Sizes and strides must be below 2^31. Making one needs the host's lock, and loads the library.
template <class T>
class Blas {
 public:
  Blas();

  // c = a @ b, or with `adds` c += a @ b. `c` is not transposed, and `k` is not 0.
  void multiply(int64_t m, int64_t n, int64_t k, Matrix<const T> a, Matrix<const T> b, Matrix<T> c,
                bool adds = false) const;

 private:
  // Complex factors are passed by address.
  using Factor = std::conditional_t<std::is_floating_point_v<T>, T, const T*>;
  using Multiply = void(int, int, int, int, int, int, Factor, const T*, int, const T*, int, Factor,
                        T*, int);
  using Apply = void(int, int, int, int, Factor, const T*, int, const T*, int, Factor, T*, int);

  Multiply* gemm_;
  Apply* gemv_;
};

// A function of "cblas" or "LAPACKE". This needs the host's lock, and loads the library.
void* find_in_openblas(std::string_view interface, DType dtype, std::string_view name);

// Each thread has one while it is in the library, which has buffers for only so many at once.
class BlasCaller : NonCopyable {
 public:
  BlasCaller();
  ~BlasCaller();
};

// One of these is held around each use of a Blas. With the first, the holder calls it and the
// library shares out the product. With the second, varjit's threads all may, and each works alone.
Lockable& parallel_blas();
Lockable& serial_blas();

}  // namespace vj
