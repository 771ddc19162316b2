// Batches and groups of matrix products, each of which OpenBLAS shares among its own threads.
#include <algorithm>
#include <bit>
#include <limits>
#include <mutex>

#include "backend/cpu/openblas.h"
#include "backend/cpu/products.h"
#include "base/host.h"

namespace vj {
namespace {

// A huge product is done in bands of rows, between which it can be interrupted.
constexpr int64_t kProductsInCall = int64_t{1} << 36, kLeastRowsInCall = 1024;
// A longer group is summed in parts, since BLAS may add its terms one after another.
constexpr int64_t kMaxGroupDepth = 1 << 14;

template <class T>
class BatchProduct : public Launchable {
 public:
  explicit BatchProduct(const Gemm& gemm) : gemm_(gemm) {}

  void run(const Launch& /*launch*/, std::span<const int64_t> words) const override {
    Unlocked unlocked;
    for (int64_t i = 0; i < gemm_.batch; ++i) {
      multiply(unlocked, gemm_.m, gemm_.k, matrix_of(gemm_.a, words[0], i),
               matrix_of(gemm_.b, words[1], i),
               std::bit_cast<T*>(words[2]) + i * gemm_.m * gemm_.n);
    }
  }

 protected:
  const Gemm& gemm() const { return gemm_; }

  static Matrix<const T> matrix_of(const Gemm::Operand& operand, int64_t address, int64_t i) {
    return {std::bit_cast<const T*>(address) + i * operand.batch_stride, operand.leading,
            operand.transposed};
  }

  void multiply(Unlocked& unlocked, int64_t m, int64_t k, Matrix<const T> a, Matrix<const T> b,
                T* c, bool adds = false) const {
    const int64_t n = gemm_.n;
    const int64_t height =
        std::max(kLeastRowsInCall, kProductsInCall / std::max<int64_t>(n * k, 1));
    for (int64_t row = 0; row < m && n > 0; row += height) {
      unlocked.poll();
      std::unique_lock lock(use_, std::defer_lock);
      wait_for_others([&] { lock.lock(); });
      blas_.multiply(std::min(height, m - row), n, k, a.from(row, 0), b, {c + row * n, n}, adds);
    }
  }

 private:
  Gemm gemm_;
  Blas<T> blas_;
  Lockable& use_ = parallel_blas();
};

template <class T>
class GroupedProduct : public BatchProduct<T> {
 public:
  explicit GroupedProduct(const Gemm& gemm)
      : BatchProduct<T>(gemm), along_rows_(gemm.grouping == Grouping::Rows) {}

  void run(const Launch& /*launch*/, std::span<const int64_t> words) const override {
    const Gemm& g = this->gemm();
    T* const c = std::bit_cast<T*>(words[2]);
    const auto* ends = std::bit_cast<const int64_t*>(words[3]);
    Unlocked unlocked;
    int64_t end = 0;
    for (int64_t i = 0; i < g.groups; ++i) {
      const int64_t start = end;
      end = std::clamp(ends[i], start, along_rows_ ? g.m : g.k);  // a bad one is another op's fault
      const auto a = this->matrix_of(g.a, words[0], i), b = this->matrix_of(g.b, words[1], i);
      if (along_rows_) {
        this->multiply(unlocked, end - start, g.k, a.from(start, 0), b, c + start * g.n);
        continue;
      }
      T* const own = c + i * g.m * g.n;
      if (start == end) std::fill_n(own, g.m * g.n, T{});
      for (int64_t first = start; first < end; first += kMaxGroupDepth) {
        this->multiply(unlocked, g.m, std::min(kMaxGroupDepth, end - first), a.from(0, first),
                       b.from(first, 0), own, first > start);
      }
    }
    if (along_rows_) std::fill(c + end * g.n, c + g.m * g.n, T{});
  }

 private:
  bool along_rows_;
};

// Makes a Routine<T>, for the T of its dtype.
template <template <class> class Routine>
std::shared_ptr<Launchable> make_for(const Gemm& description) {
  const DType dtype = description.dtype;
  if (dtype == DType::Float64) return std::make_shared<Routine<double>>(description);
  if (dtype == DType::Complex64) return std::make_shared<Routine<std::complex<float>>>(description);
  if (dtype == DType::Complex128)
    return std::make_shared<Routine<std::complex<double>>>(description);
  ensure(dtype == DType::Float32, "a CPU product in at least float32");
  return std::make_shared<Routine<float>>(description);
}

void check_sizes(std::string_view op, const Gemm& gemm) {
  if (std::max({gemm.m, gemm.n, gemm.k, gemm.a.leading, gemm.b.leading}) >
      std::numeric_limits<int>::max()) {
    fail(ErrorKind::Value, "{}: on the CPU each size and stride must be below 2**31", op);
  }
}

}  // namespace

std::shared_ptr<Launchable> prepare_blas(const Gemm& gemm) {
  check_sizes(gemm.is_plain() ? "matmul" : "grouped_matmul", gemm);
  return gemm.is_plain() ? make_for<BatchProduct>(gemm) : make_for<GroupedProduct>(gemm);
}

}  // namespace vj
