#include "backend/cpu/routines.h"

#include <atomic>
#include <bit>
#include <cstring>

#include "backend/cpu/openblas.h"
#include "base/host.h"

namespace vj {
namespace {

// From the standards of LAPACKE and CBLAS.
constexpr int kColumnMajor = 102, kPlain = 111, kTransposed = 112, kUpper = 121, kLower = 122;
constexpr int kGivenDiagonal = 131, kUnitDiagonal = 132, kOnTheLeft = 141, kNoWorkspace = -1010;
constexpr int64_t kLeastThreadedSide = 256;  // of a matrix in a batch
constexpr int64_t kWorkOfCall = 1000, kWorkOfTerm = 4;

class Lapack : public Launchable {
 public:
  explicit Lapack(const MatrixRoutine& routine)
      : r_(routine),
        arrays_(routine.inputs()),
        inputs_(arrays_.size()),
        is_real_(!is_complex(routine.dtype)),
        m_(static_cast<int>(routine.m)),
        n_(static_cast<int>(routine.n)) {
    std::ranges::copy(routine.outputs(), std::back_inserter(arrays_));
    constexpr std::array kNames{"potrf_work", "getrf_work", "getrs_work", "trsm",
                                "geqrf",      "syevd",      "gesdd",      "geev"};
    const bool is_hermitian = r_.kind == Routine::Eigh && !is_real_;
    function_ =
        find_in_openblas(r_.kind == Routine::TriangularSolve ? "cblas" : "LAPACKE", r_.dtype,
                         is_hermitian ? "heevd" : kNames[static_cast<size_t>(r_.kind)]);
    make_q_ = find_in_openblas("LAPACKE", r_.dtype, is_real_ ? "orgqr" : "ungqr");
  }

  // Small matrices are shared among varjit's threads, and a large one among the library's.
  void run(const Launch& launch, std::span<const int64_t> words) const override {
    std::atomic<bool> lacks_memory = false;
    const auto solve = [&](int64_t first, int64_t last) {
      const BlasCaller caller;
      for (int64_t i = first; i < last; ++i) {
        Addresses at{};
        for (size_t a = 0; a < arrays_.size(); ++a)
          at[a] = std::bit_cast<char*>(words[a]) + i * arrays_[a].bytes();
        if (run_one(at) == kNoWorkspace) lacks_memory = true;
      }
    };
    if (r_.batch > 1 && r_.m < kLeastThreadedSide) {
      run_blocks(r_.batch, kWorkOfTerm * launch.work + kWorkOfCall * r_.batch, solve, &serial_);
    } else {
      Unlocked unlocked;
      for (int64_t i = 0; i < r_.batch; ++i) {
        unlocked.poll();
        std::unique_lock lock(parallel_blas(), std::defer_lock);
        wait_for_others([&] { lock.lock(); });
        solve(i, i + 1);
      }
    }
    if (lacks_memory) fail(ErrorKind::Memory, "{}: no memory for a workspace", name_of(r_.kind));
  }

 private:
  using Routine = MatrixRoutine::Kind;
  using Addresses = std::array<char*, 5>;
  using Memory = std::unique_ptr<char[]>;

  // The four dtypes' functions differ only in what their pointers point to.
  template <class... Args>
  static int call(void* function, Args... args) {
    return reinterpret_cast<int (*)(int, Args...)>(function)(kColumnMajor, args...);
  }

  static Memory temporary(int64_t bytes) { return Memory(new (std::nothrow) char[bytes]); }

  // Returns LAPACK's info.
  int run_one(const Addresses& at) const {
    char* const* out = &at[inputs_];
    const size_t matrix = r_.m * r_.n * size_of(r_.dtype);
    const bool keeps_matrix = r_.kind != Routine::Svd && r_.kind != Routine::Eig;
    const Memory own = keeps_matrix ? nullptr : temporary(static_cast<int64_t>(matrix));
    char* const a = keeps_matrix ? out[0] : own.get();
    if (a == nullptr) return kNoWorkspace;
    std::memcpy(a, at[inputs_ - 1], matrix);
    const char job = r_.has_vectors ? 'V' : 'N';
    const auto reported = [&](int info) {
      std::memcpy(at[arrays_.size() - 1], &info, sizeof info);
      return info;
    };
    switch (r_.kind) {
      case Routine::Cholesky:
        return reported(call(function_, 'L', n_, a, n_));
      case Routine::Lu:
        return reported(call(function_, n_, n_, a, n_, out[1]));
      case Routine::LuSolve:
        return call(function_, r_.transposes ? 'C' : 'N', m_, n_, at[0], m_, at[1], a, m_);
      case Routine::TriangularSolve:
        return solve_triangular(at[0], a), 0;
      case Routine::Qr:
        return factor_qr(a, out[1]);
      case Routine::Eigh:
        return reported(call(function_, job, 'L', n_, a, n_, out[1]));
      case Routine::Svd:
        return reported(call(function_, r_.has_vectors ? (r_.is_full ? 'A' : 'S') : 'N', m_, n_, a,
                             m_, out[1], out[0], m_, out[2], n_));
      case Routine::Eig:
        return reported(is_real_
                            ? call(function_, 'N', job, n_, a, n_, out[1],
                                   out[1] + r_.n * size_of(r_.dtype), out[0], n_, out[0], n_)
                            : call(function_, 'N', job, n_, a, n_, out[1], out[0], n_, out[0], n_));
    }
    return 0;
  }

  void solve_triangular(const char* a, char* b) const {
    const auto with = [&]<class Factor>(Factor one) {
      using Solve = void(int, int, int, int, int, int, int, Factor, const char*, int, char*, int);
      reinterpret_cast<Solve*>(function_)(kColumnMajor, kOnTheLeft, r_.is_lower ? kLower : kUpper,
                                          r_.transposes ? kTransposed : kPlain,
                                          r_.has_unit_diagonal ? kUnitDiagonal : kGivenDiagonal, m_,
                                          n_, one, a, m_, b, m_);
    };
    const std::complex<float> narrow = 1;
    const std::complex<double> wide = 1;
    const bool is_wide = part_type(r_.dtype) == DType::Float64;
    is_real_ ? (is_wide ? with(1.0) : with(1.0F)) : (is_wide ? with(&wide) : with(&narrow));
  }

  int factor_qr(char* a, char* q) const {
    const int64_t element = size_of(r_.dtype), reflectors = r_.m * r_.k() * element;
    const Memory factors = temporary(r_.k() * element);
    if (!factors) return kNoWorkspace;
    if (const int info = call(function_, m_, n_, a, m_, factors.get()); info != 0) return info;
    std::memcpy(q, a, reflectors);
    std::memset(q + reflectors, 0, arrays_.back().bytes() - reflectors);  // it is searched for NaNs
    return call(make_q_, m_, static_cast<int>(r_.vectors()), static_cast<int>(r_.k()), q, m_,
                factors.get());
  }

  MatrixRoutine r_;
  std::vector<MatrixRoutine::Array> arrays_;
  size_t inputs_;  // among those
  bool is_real_;
  int m_, n_;
  void *function_, *make_q_;
  Lockable& serial_ = serial_blas();
};

class HostFft : public Launchable {
 public:
  explicit HostFft(FourierTransform transform) : transform_(std::move(transform)) {}

  void run(const Launch& /*launch*/, std::span<const int64_t> words) const override {
    ensure(host.fft != nullptr, "a host that has an FFT");
    host.fft(transform_, std::bit_cast<void*>(words[0]), std::bit_cast<void*>(words[1]));
  }

 private:
  FourierTransform transform_;
};

}  // namespace

std::shared_ptr<Launchable> prepare_lapack(const MatrixRoutine& routine) {
  return std::make_shared<Lapack>(routine);
}

std::shared_ptr<Launchable> prepare_host_fft(const FourierTransform& transform) {
  return std::make_shared<HostFft>(transform);
}

}  // namespace vj
