#include "backend/cpu/blas.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <complex>
#include <limits>
#include <mutex>
#include <optional>

#include "backend/library.h"
#include "base/host.h"

namespace vj {
namespace {

// From the CBLAS standard.
constexpr int kRowMajor = 101, kNoTranspose = 111, kTranspose = 112;
// A huge product is done in bands of rows, between which it can be interrupted.
constexpr int64_t kProductsInCall = int64_t{1} << 36, kLeastRowsInCall = 1024;

// Held during a product. OpenBLAS stops its threads before a fork, which would hang one that is
// under way, so a fork waits for it.
std::mutex in_use;

const Library& openblas() {
  static std::optional<Library> library;
  if (library) return *library;
  const Library loaded(host.locate("openblas"));
  if (!library) {  // locating may have let another thread in
    const auto unlock = [] { in_use.unlock(); };
    // Being newer than the library's own handler, this runs first.
    pthread_atfork([] { in_use.lock(); }, unlock, unlock);
  }
  return library.emplace(loaded);
}

template <class T>
class BlasProduct : public Launchable {
 public:
  BlasProduct(const Gemm& gemm, const std::string& prefix)
      : gemm_(gemm),
        multiply_(openblas().find<Multiply>(prefix + "gemm")),
        apply_(openblas().find<Apply>(prefix + "gemv")) {}

  void run(const Launch& /*launch*/, std::span<const int64_t> words) const override {
    const auto* a = std::bit_cast<const T*>(words[0]);
    const auto* b = std::bit_cast<const T*>(words[1]);
    auto* c = std::bit_cast<T*>(words[2]);
    const auto mode = [](const Gemm::Operand& x) {
      return x.transposed ? kTranspose : kNoTranspose;
    };
    const Gemm& g = gemm_;
    const int64_t height =
        std::max(kLeastRowsInCall, kProductsInCall / std::max<int64_t>(g.n * g.k, 1));
    const int64_t row_stride = g.a.transposed ? 1 : g.a.leading;
    Unlocked unlocked;
    for (int64_t i = 0; i < g.batch; ++i) {
      for (int64_t row = 0; row < g.m; row += height) {
        unlocked.poll();
        std::unique_lock lock(in_use, std::defer_lock);
        wait_for_others([&] { lock.lock(); });
        if (g.m == 1 || g.n == 1) {
          times_vector(a + i * g.a.batch_stride, b + i * g.b.batch_stride, c + i * g.m * g.n);
          break;
        }
        multiply_(kRowMajor, mode(g.a), mode(g.b), narrow(std::min(height, g.m - row)), narrow(g.n),
                  narrow(g.k), factor(kOne), a + i * g.a.batch_stride + row * row_stride,
                  narrow(g.a.leading), b + i * g.b.batch_stride, narrow(g.b.leading), factor(kZero),
                  c + (i * g.m + row) * g.n, narrow(g.n));
      }
    }
  }

 private:
  // Complex factors are passed by address.
  using Factor = std::conditional_t<std::is_floating_point_v<T>, T, const T*>;
  using Multiply = void(int, int, int, int, int, int, Factor, const T*, int, const T*, int, Factor,
                        T*, int);
  using Apply = void(int, int, int, int, Factor, const T*, int, const T*, int, Factor, T*, int);
  static constexpr T kOne = 1, kZero = 0;

  static int narrow(int64_t size) { return static_cast<int>(size); }

  // gemm would first copy the matrix, which takes longer than the product.
  void times_vector(const T* a, const T* b, T* c) const {
    const Gemm& g = gemm_;
    const bool on_left = g.m == 1;  // the vector
    const Gemm::Operand &matrix = on_left ? g.b : g.a, &vector = on_left ? g.a : g.b;
    const int64_t count = g.m * g.n;
    const bool turns = matrix.transposed != on_left;
    std::fill_n(c, count, kZero);
    apply_(kRowMajor, turns ? kTranspose : kNoTranspose, narrow(turns ? g.k : count),
           narrow(turns ? count : g.k), factor(kOne), on_left ? b : a, narrow(matrix.leading),
           on_left ? a : b, narrow(vector.transposed == on_left ? vector.leading : 1), factor(kOne),
           c, 1);
  }

  static Factor factor(const T& number) {
    if constexpr (std::is_floating_point_v<T>) {
      return number;
    } else {
      return &number;
    }
  }

  Gemm gemm_;
  Multiply* multiply_;
  Apply* apply_;
};

}  // namespace

std::shared_ptr<Launchable> prepare_blas(const Gemm& gemm) {
  if (std::max({gemm.m, gemm.n, gemm.k, gemm.a.leading, gemm.b.leading}) >
      std::numeric_limits<int>::max()) {
    fail(ErrorKind::Value, "matmul: on the CPU each size and stride must be below 2**31");
  }
  if (gemm.dtype == DType::Float64)
    return std::make_shared<BlasProduct<double>>(gemm, "scipy_cblas_d");
  if (gemm.dtype == DType::Complex64)
    return std::make_shared<BlasProduct<std::complex<float>>>(gemm, "scipy_cblas_c");
  if (gemm.dtype == DType::Complex128)
    return std::make_shared<BlasProduct<std::complex<double>>>(gemm, "scipy_cblas_z");
  ensure(gemm.dtype == DType::Float32, "a CPU matmul in at least float32");
  return std::make_shared<BlasProduct<float>>(gemm, "scipy_cblas_s");
}

}  // namespace vj
