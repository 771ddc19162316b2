#include "backend/cpu/openblas.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "backend/library.h"
#include "base/host.h"

namespace vj {
namespace {

// From the CBLAS standard.
constexpr int kRowMajor = 101, kNoTranspose = 111, kTranspose = 112;

// OpenBLAS stops its threads before a fork, which would hang a product that is under way. So a fork
// waits for this.
std::mutex in_use;

constexpr int kMostCallers = 64;
std::mutex callers_mutex;
std::condition_variable caller_left;
int callers = 0;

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

class ParallelUse : public Lockable {
 public:
  void lock() override { in_use.lock(); }
  void unlock() override { in_use.unlock(); }
};

class SerialUse : public Lockable {
 public:
  explicit SerialUse(const Library& library)
      : get_threads_(library.find<int()>("scipy_openblas_get_num_threads")),
        set_threads_(library.find<void(int)>("scipy_openblas_set_num_threads")) {}

  void lock() override {
    in_use.lock();
    threads_ = get_threads_();
    set_threads_(1);
  }

  void unlock() override {
    set_threads_(threads_);
    in_use.unlock();
  }

 private:
  int (*get_threads_)();
  void (*set_threads_)(int);
  int threads_ = 1;
};

template <class T>
constexpr DType kBlasType = std::is_same_v<T, float>      ? DType::Float32
                            : std::is_same_v<T, double>   ? DType::Float64
                            : sizeof(T) == sizeof(double) ? DType::Complex64
                                                          : DType::Complex128;

int narrow(int64_t size) { return static_cast<int>(size); }
int mode(bool transposed) { return transposed ? kTranspose : kNoTranspose; }

}  // namespace

BlasCaller::BlasCaller() {
  std::unique_lock lock(callers_mutex);
  caller_left.wait(lock, [] { return callers < kMostCallers; });
  ++callers;
}

BlasCaller::~BlasCaller() {
  const std::lock_guard lock(callers_mutex);
  --callers;
  caller_left.notify_one();
}

void* find_in_openblas(std::string_view interface, DType dtype, std::string_view name) {
  const std::string_view letters = is_complex(dtype) ? "cz" : "sd";
  return openblas().find<void>(
      strf("scipy_{}_{}{}", interface, letters[part_type(dtype) == DType::Float64 ? 1 : 0], name));
}

template <class T>
Blas<T>::Blas()
    : gemm_(reinterpret_cast<Multiply*>(find_in_openblas("cblas", kBlasType<T>, "gemm"))),
      gemv_(reinterpret_cast<Apply*>(find_in_openblas("cblas", kBlasType<T>, "gemv"))) {}

template <class T>
void Blas<T>::multiply(int64_t m, int64_t n, int64_t k, Matrix<const T> a, Matrix<const T> b,
                       Matrix<T> c, bool adds) const {
  static constexpr T kOne = 1, kZero = 0;
  const auto factor = [](const T& number) -> Factor {
    if constexpr (std::is_floating_point_v<T>) {
      return number;
    } else {
      return &number;
    }
  };
  const BlasCaller caller;
  if (m > 1 && n > 1) {
    gemm_(kRowMajor, mode(a.transposed), mode(b.transposed), narrow(m), narrow(n), narrow(k),
          factor(kOne), a.data, narrow(a.leading), b.data, narrow(b.leading),
          factor(adds ? kOne : kZero), c.data, narrow(c.leading));
  } else {  // gemm would first copy the matrix, which takes longer than the product
    const bool on_left = m == 1;  // the vector
    const Matrix<const T>&matrix = on_left ? b : a, &vector = on_left ? a : b;
    const int64_t count = m * n, step = on_left ? 1 : c.leading;
    const bool turns = matrix.transposed != on_left;
    for (int64_t i = 0; i < count && !adds; ++i) c.data[i * step] = kZero;
    gemv_(kRowMajor, mode(turns), narrow(turns ? k : count), narrow(turns ? count : k),
          factor(kOne), matrix.data, narrow(matrix.leading), vector.data,
          narrow(vector.transposed == on_left ? vector.leading : 1), factor(kOne), c.data,
          narrow(step));
  }
}

template class Blas<float>;
template class Blas<double>;
template class Blas<std::complex<float>>;
template class Blas<std::complex<double>>;

Lockable& parallel_blas() {
  static auto* const kUse = new ParallelUse;  // a thread may still need it at exit
  return *kUse;
}

Lockable& serial_blas() {
  const Library& library = openblas();  // this may let other threads in, so it comes first
  static auto* const kUse = new SerialUse(library);
  return *kUse;
}

}  // namespace vj
