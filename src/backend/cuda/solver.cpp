#include "backend/cuda/solver.h"

#include <cusolverDn.h>

#include <bit>

#include "backend/cuda/blas.h"
#include "base/host.h"

// CUDA 12.6.2 brought cusolverDnXgeev and cusolverDnXsyevBatched.
#define VJ_HAS_NEW_EIGENSOLVERS (CUSOLVER_VERSION >= 11701)

namespace vj {

struct SolverSession {
  const Queue& queue;
  Backend& backend;
  cusolverDnHandle_t solver = nullptr;
  cusolverDnParams_t options = nullptr;
  gesvdjInfo_t jacobi = nullptr;
  cublasHandle_t blas = nullptr;

  Library cublas{host.locate("cublas")}, library{host.locate("cusolver")};
  VJ_SYMBOL(cusolverDnCreate);
  VJ_SYMBOL(cusolverDnCreateParams);
  VJ_SYMBOL(cusolverDnCreateGesvdjInfo);
  VJ_SYMBOL(cusolverDnSetStream);
  VJ_SYMBOL(cusolverDnXpotrf);
  VJ_SYMBOL(cusolverDnXpotrf_bufferSize);
  VJ_SYMBOL(cusolverDnXsyevd);
  VJ_SYMBOL(cusolverDnXsyevd_bufferSize);
};

namespace {

constexpr int64_t kMaxBatchedSide = 512, kBatchedSideOfMatrix = 32;  // for each in the batch
constexpr int kMaxBatchedSvdSide = 32;
constexpr int64_t kEigenproblemsAtOnce = 1 << 14;  // which bounds their workspace

// Both libraries give 0 for success, and have a code for a failed allocation.
template <class Status>
void check_routine(std::string_view name, Status status) {
  constexpr bool kIsBlas = std::is_same_v<Status, cublasStatus_t>;
  const auto code = static_cast<int>(status);
  if (code == 0) return;
  const bool lacks_memory =
      code == (kIsBlas ? int{CUBLAS_STATUS_ALLOC_FAILED} : int{CUSOLVER_STATUS_ALLOC_FAILED});
  fail(lacks_memory ? ErrorKind::Memory : ErrorKind::Device, "{}: {} reports error {}", name,
       kIsBlas ? "cuBLAS" : "cuSOLVER", code);
}

// One run of a routine. The functions for the four dtypes differ only in what their pointers point
// to, so each is called as that for floats is.
class SolverRun {
 public:
  SolverRun(const SolverSession& session, const MatrixRoutine& routine,
            std::span<const int64_t> words)
      : s_(session),
        r_(routine),
        words_(words.begin(), words.end()),
        arrays_(routine.inputs()),
        out_(arrays_.size()) {
    std::ranges::copy(routine.outputs(), std::back_inserter(arrays_));
  }

  void run() && {
    using enum MatrixRoutine::Kind;
    if (r_.kind == Svd || r_.kind == Eig) {  // which overwrite a matrix that is no output
      arrays_.insert(arrays_.begin() + 1, arrays_.front());
      words_.insert(words_.begin() + 1, std::bit_cast<int64_t>(temporary(all_bytes(0))));
    }
    s_.backend.copy(at(out_), at(out_ - 1), all_bytes(out_ - 1));
    constexpr std::array kMembers{
        &SolverRun::cholesky, &SolverRun::lu,   &SolverRun::lu_solve, &SolverRun::triangular_solve,
        &SolverRun::qr,       &SolverRun::eigh, &SolverRun::svd,      &SolverRun::eig};
    (this->*kMembers[static_cast<size_t>(r_.kind)])();
  }

 private:
  static constexpr cublasFillMode_t kLowerPart = CUBLAS_FILL_MODE_LOWER;

  int64_t all_bytes(size_t array) const { return r_.batch * arrays_[array].bytes(); }

  template <class T = float>
  T* at(size_t array, int64_t matrix = 0) const {
    return std::bit_cast<T*>(words_[array] + matrix * arrays_[array].bytes());
  }
  int* status(int64_t matrix = 0) const { return at<int>(arrays_.size() - 1, matrix); }

  // Queued work may go on using it once it is released.
  template <class T = float>
  T* temporary(size_t bytes) {
    held_.push_back(s_.backend.allocate(static_cast<int64_t>(bytes)));
    return reinterpret_cast<T*>(held_.back()->data);
  }
  float* elements(int64_t count) { return temporary(count * size_of(r_.dtype)); }

  float** pointers(size_t array) {
    std::vector<float*> all(r_.batch);
    for (int64_t i = 0; i < r_.batch; ++i) all[i] = at(array, i);
    const size_t bytes = all.size() * sizeof(float*);
    auto** const table = temporary<float*>(bytes);
    s_.queue.driver.check(s_.queue.driver.cuMemcpyHtoDAsync(std::bit_cast<CUdeviceptr>(table),
                                                            all.data(), bytes, s_.queue.stream),
                          "copying to the device");
    return table;
  }

  template <class Status, class... Parameters, class... Args>
  void call(Status (*function)(Parameters...), Args... args) const {
    if constexpr (std::is_same_v<Status, cublasStatus_t>) {
      check_routine(name_of(r_.kind), function(s_.blas, args...));
    } else {
      check_routine(name_of(r_.kind), function(s_.solver, args...));
    }
  }

  template <class Function>
  Function* typed(std::string_view name, bool is_blas = false) const {
    const std::string_view letters = is_complex(r_.dtype) ? "CZ" : "SD";
    return (is_blas ? s_.cublas : s_.library)
        .find<Function>(strf("{}{}{}", is_blas ? "cublas" : "cusolverDn",
                             letters[part_type(r_.dtype) == DType::Float64 ? 1 : 0], name));
  }
#define VJ_SOLVER(name) typed<decltype(cusolverDnS##name)>(#name)
#define VJ_CUBLAS(name) typed<decltype(cublasS##name)>(#name, true)

  bool is_batched() const {
    return r_.batch > 1 && r_.m <= std::min(kMaxBatchedSide, kBatchedSideOfMatrix * r_.batch);
  }

  // Of the functions that take any dtype. The host's part must last until they have run.
  struct Workspace {
    size_t device_bytes = 0, host_bytes = 0;
    void* device = nullptr;
    std::vector<char> on_host = {};
  };

  template <class F>
  void with_workspace(Workspace& w, int64_t step, F run) {
    w.device = temporary<void>(w.device_bytes), w.on_host.resize(w.host_bytes);
    for (int64_t i = 0; i < r_.batch; i += step) run(i);
    if (w.host_bytes > 0) s_.backend.drain();
  }

  void cholesky() {
    if (is_batched())
      return call(VJ_SOLVER(potrfBatched), kLowerPart, n_, pointers(1), n_, status(), batch_);
    Workspace w;
    call(s_.cusolverDnXpotrf_bufferSize, s_.options, kLowerPart, n_, type_, at(1), n_, type_,
         &w.device_bytes, &w.host_bytes);
    with_workspace(w, 1, [&](int64_t i) {
      call(s_.cusolverDnXpotrf, s_.options, kLowerPart, n_, type_, at(1, i), n_, type_, w.device,
           w.device_bytes, w.on_host.data(), w.host_bytes, status(i));
    });
  }

  void lu() {
    if (is_batched())
      return call(VJ_CUBLAS(getrfBatched), n_, pointers(1), n_, at<int>(2), status(), batch_);
    int size = 0;
    call(VJ_SOLVER(getrf_bufferSize), n_, n_, at(1), n_, &size);
    float* const work = elements(size);
    for (int64_t i = 0; i < r_.batch; ++i)
      call(VJ_SOLVER(getrf), n_, n_, at(1, i), n_, work, at<int>(2, i), status(i));
  }

  void lu_solve() {
    const cublasOperation_t by = !r_.transposes         ? CUBLAS_OP_N
                                 : is_complex(r_.dtype) ? CUBLAS_OP_C
                                                        : CUBLAS_OP_T;
    if (int unused = 0; is_batched())
      return call(VJ_CUBLAS(getrsBatched), by, m_, n_, pointers(0), m_, at<int>(1), pointers(3), m_,
                  &unused, batch_);
    int* const unused = temporary<int>(sizeof(int));
    for (int64_t i = 0; i < r_.batch; ++i)
      call(VJ_SOLVER(getrs), by, m_, n_, at(0, i), m_, at<int>(1, i), at(3, i), m_, unused);
  }

  void triangular_solve() {
    alignas(16) static constexpr std::array<double, 2> kWideOne{1};
    alignas(16) static constexpr std::array<float, 2> kNarrowOne{1};
    const auto* one = part_type(r_.dtype) == DType::Float64
                          ? reinterpret_cast<const float*>(kWideOne.data())
                          : kNarrowOne.data();
    const auto solve = [&](auto function, auto a, auto b, auto... count) {
      call(function, CUBLAS_SIDE_LEFT, r_.is_lower ? kLowerPart : CUBLAS_FILL_MODE_UPPER,
           r_.transposes ? CUBLAS_OP_T : CUBLAS_OP_N,
           r_.has_unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT, m_, n_, one, a, m_, b,
           m_, count...);
    };
    if (is_batched()) return solve(VJ_CUBLAS(trsmBatched), pointers(0), pointers(2), batch_);
    for (int64_t i = 0; i < r_.batch; ++i) solve(VJ_CUBLAS(trsm_v2), at(0, i), at(2, i));
  }

  void qr() {
    const auto k = static_cast<int>(r_.k()), columns = static_cast<int>(r_.vectors());
    const std::string name = is_complex(r_.dtype) ? "ungqr" : "orgqr";
    float* const factors = elements(k);
    int size = 0, for_q = 0;
    call(VJ_SOLVER(geqrf_bufferSize), m_, n_, at(1), m_, &size);
    call(typed<decltype(cusolverDnSorgqr_bufferSize)>(name + "_bufferSize"), m_, columns, k, at(2),
         m_, factors, &for_q);
    float* const work = elements(std::max(size, for_q));
    int* const unused = temporary<int>(sizeof(int));
    for (int64_t i = 0; i < r_.batch; ++i) {
      call(VJ_SOLVER(geqrf), m_, n_, at(1, i), m_, factors, work, size, unused);
      s_.backend.copy(at(2, i), at(1, i), r_.m * k * size_of(r_.dtype));
      call(typed<decltype(cusolverDnSorgqr)>(name), m_, columns, k, at(2, i), m_, factors, work,
           for_q, unused);
    }
  }

  void eigh() {
    const cudaDataType real = data_type(part_type(r_.dtype));
    Workspace w;
    const auto ask = [&](auto function, auto... count) {
      call(function, s_.options, job_, kLowerPart, n_, type_, at(1), n_, real, at(2), type_,
           &w.device_bytes, &w.host_bytes, count...);
    };
    const auto solve = [&](auto function, int64_t i, auto... count) {
      call(function, s_.options, job_, kLowerPart, n_, type_, at(1, i), n_, real, at(2, i), type_,
           w.device, w.device_bytes, w.on_host.data(), w.host_bytes, status(i), count...);
    };
#if VJ_HAS_NEW_EIGENSOLVERS
    if (r_.batch > 1) {
      const Library& library = s_.library;
      VJ_SYMBOL(cusolverDnXsyevBatched);
      VJ_SYMBOL(cusolverDnXsyevBatched_bufferSize);
      const int64_t step = std::min({r_.batch, kEigenproblemsAtOnce, INT32_MAX / (r_.n * r_.n)});
      ask(cusolverDnXsyevBatched_bufferSize, step);
      return with_workspace(w, step, [&](int64_t i) {
        solve(cusolverDnXsyevBatched, i, std::min(step, r_.batch - i));
      });
    }
#endif
    ask(s_.cusolverDnXsyevd_bufferSize);
    with_workspace(w, 1, [&](int64_t i) { solve(s_.cusolverDnXsyevd, i); });
  }

  // The batched routine gives all of U. Without vectors it still needs room for them.
  void svd() {
    const bool takes_all = r_.batch > 1 && m_ <= kMaxBatchedSvdSide;
    const int64_t count = takes_all ? r_.batch : 1, of_u = r_.m * (takes_all ? r_.m : r_.vectors());
    const bool has_own_u = !r_.has_vectors || of_u != arrays_[2].size;
    float* const own_u = has_own_u ? elements(count * of_u) : nullptr;
    float* const own_v = r_.has_vectors ? nullptr : elements(count * r_.n * r_.n);
    const auto with = [&](int64_t i, auto f) {
      f(m_, n_, at(1, i), m_, at(3, i), has_own_u ? own_u : at(2, i), m_,
        r_.has_vectors ? at(4, i) : own_v, n_);
    };
    const int thin = r_.is_full ? 0 : 1;
    int size = 0;
    with(0, [&](auto... arrays) {
      takes_all
          ? call(VJ_SOLVER(gesvdjBatched_bufferSize), job_, arrays..., &size, s_.jacobi, batch_)
          : call(VJ_SOLVER(gesvdj_bufferSize), job_, thin, arrays..., &size, s_.jacobi);
    });
    float* const work = elements(size);
    for (int64_t i = 0; i < r_.batch; i += count) {
      with(i, [&](auto... arrays) {
        takes_all
            ? call(VJ_SOLVER(gesvdjBatched), job_, arrays..., work, size, status(), s_.jacobi,
                   batch_)
            : call(VJ_SOLVER(gesvdj), job_, thin, arrays..., work, size, status(i), s_.jacobi);
      });
    }
    if (has_own_u && r_.has_vectors) keep_first_columns(own_u, of_u * size_of(r_.dtype));
  }

  void keep_first_columns(const float* all, int64_t pitch) const {
    CUDA_MEMCPY2D copy{};
    copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.srcDevice = std::bit_cast<CUdeviceptr>(all), copy.srcPitch = pitch;
    copy.dstDevice = words_[2], copy.dstPitch = copy.WidthInBytes = arrays_[2].bytes();
    copy.Height = r_.batch;
    s_.queue.driver.check(s_.queue.driver.cuMemcpy2DAsync(&copy, s_.queue.stream),
                          "copying on the device");
  }

  void eig() {
#if VJ_HAS_NEW_EIGENSOLVERS
    const Library& library = s_.library;
    VJ_SYMBOL(cusolverDnXgeev);
    VJ_SYMBOL(cusolverDnXgeev_bufferSize);
    Workspace w;
    const auto with = [&](auto function, int64_t i, auto... rest) {
      call(function, s_.options, CUSOLVER_EIG_MODE_NOVECTOR, job_, n_, type_, at(1, i), n_, type_,
           at(3, i), type_, nullptr, 1, type_, r_.has_vectors ? at(2, i) : nullptr, n_, type_,
           rest...);
    };
    with(cusolverDnXgeev_bufferSize, 0, &w.device_bytes, &w.host_bytes);
    with_workspace(w, 1, [&](int64_t i) {
      with(cusolverDnXgeev, i, w.device, w.device_bytes, w.on_host.data(), w.host_bytes, status(i));
    });
#else
    fail(ErrorKind::Device, "eig: on a GPU, varjit must be built with CUDA 12.6.2 or later");
#endif
  }
#undef VJ_SOLVER
#undef VJ_CUBLAS

  const SolverSession& s_;
  const MatrixRoutine& r_;
  std::vector<int64_t> words_;
  std::vector<MatrixRoutine::Array> arrays_;  // the inputs, and then the outputs
  size_t out_;                                // the first of those, which starts as the last input
  int m_ = static_cast<int>(r_.m), n_ = static_cast<int>(r_.n), batch_ = static_cast<int>(r_.batch);
  cudaDataType type_ = data_type(r_.dtype);
  cusolverEigMode_t job_ = r_.has_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  std::vector<std::shared_ptr<Buffer>> held_;
};

class SolverCall : public CudaLaunchable {
 public:
  SolverCall(std::shared_ptr<SolverSession> session, Launcher& launcher,
             const MatrixRoutine& routine)
      : CudaLaunchable(launcher), session_(std::move(session)), routine_(routine) {}

  // The library waits for its own results, and takes memory as it goes.
  bool can_be_captured() const override { return false; }

  void enqueue(const Launch& /*launch*/, std::span<const int64_t> words,
               CUstream /*stream*/) const override {
    SolverRun(*session_, routine_, words).run();
  }

 private:
  std::shared_ptr<SolverSession> session_;
  MatrixRoutine routine_;
};

}  // namespace

std::shared_ptr<SolverSession> open_solver(const Queue& queue, Backend& backend) {
  auto session = std::make_shared<SolverSession>(SolverSession{queue, backend});
  SolverSession& s = *session;
  const InContext context(queue);
  const auto check = [](auto status) { check_routine("linalg", status); };
  check(s.cusolverDnCreate(&s.solver));
  check(s.cusolverDnSetStream(s.solver, queue.stream));
  check(s.cusolverDnCreateParams(&s.options));
  check(s.cusolverDnCreateGesvdjInfo(&s.jacobi));
  const Library& library = s.cublas;
  VJ_SYMBOL(cublasCreate_v2);
  VJ_SYMBOL(cublasSetStream_v2);
  check(cublasCreate_v2(&s.blas));
  check(cublasSetStream_v2(s.blas, queue.stream));
  return session;
}

std::shared_ptr<Launchable> prepare_solver(const std::shared_ptr<SolverSession>& session,
                                           Launcher& launcher, const MatrixRoutine& routine) {
  return std::make_shared<SolverCall>(session, launcher, routine);
}

}  // namespace vj
