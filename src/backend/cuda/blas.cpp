#include "backend/cuda/blas.h"

#include <cublasLt.h>

#include <bit>
#include <limits>

#include "base/host.h"

namespace vj {

struct BlasSession {
  const Queue& queue;
  std::shared_ptr<Buffer> workspace;
  cublasLtHandle_t handle = nullptr;

  Library library{host.locate("cublasLt")};
  VJ_SYMBOL(cublasLtCreate);
  VJ_SYMBOL(cublasLtGetStatusString);
  VJ_SYMBOL(cublasLtMatmul);
  VJ_SYMBOL(cublasLtMatmulAlgoGetHeuristic);
  VJ_SYMBOL(cublasLtMatmulDescInit_internal);
  VJ_SYMBOL(cublasLtMatmulDescSetAttribute);
  VJ_SYMBOL(cublasLtMatrixLayoutInit_internal);
  VJ_SYMBOL(cublasLtMatrixLayoutSetAttribute);
  VJ_SYMBOL(cublasLtMatmulPreferenceInit_internal);
  VJ_SYMBOL(cublasLtMatmulPreferenceSetAttribute);

  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::Memory : ErrorKind::Device,
         "matmul: cuBLASLt reports: {}", cublasLtGetStatusString(status));
  }
};

cudaDataType data_type(DType dtype) {
  switch (dtype) {
    case DType::Float16:
      return CUDA_R_16F;
    case DType::BFloat16:
      return CUDA_R_16BF;
    case DType::Float32:
      return CUDA_R_32F;
    case DType::Complex64:
      return CUDA_C_32F;
    case DType::Complex128:
      return CUDA_C_64F;
    default:
      return CUDA_R_64F;
  }
}

namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;  // what the library advises for Hopper

// cuBLASLt is column-major, so it is asked for the transposed product, b' a'.
class CublasProduct : public CudaLaunchable {
 public:
  CublasProduct(std::shared_ptr<BlasSession> session, Launcher& launcher, const Gemm& gemm)
      : CudaLaunchable(launcher), session_(std::move(session)), gemm_(gemm) {
    const BlasSession& s = *session_;
    const cublasComputeType_t computed = is_double() ? CUBLAS_COMPUTE_64F
                                         : gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                     : CUBLAS_COMPUTE_32F;
    s.check(s.cublasLtMatmulDescInit_internal(&product_, sizeof product_, computed,
                                              data_type(arithmetic_type(gemm.dtype))));
    set_mode(CUBLASLT_MATMUL_DESC_TRANSA, gemm.b);
    set_mode(CUBLASLT_MATMUL_DESC_TRANSB, gemm.a);
    describe(b_, gemm.n, gemm.k, gemm.b, gemm.dtype);
    describe(a_, gemm.k, gemm.m, gemm.a, gemm.dtype);
    describe(c_, gemm.n, gemm.m, output(), gemm.result);
    choose_algorithm();
  }

  void enqueue(const Launch& /*launch*/, std::span<const int64_t> words,
               CUstream stream) const override {
    // One, then zero; as real or as complex numbers.
    alignas(16) static constexpr std::array<double, 4> kDoubles{1};
    alignas(16) static constexpr std::array<float, 4> kFloats{1};
    const auto scale = [&](int i) {
      return is_double() ? static_cast<const void*>(&kDoubles[2 * i]) : &kFloats[2 * i];
    };
    const auto pointer = [&](int i) { return std::bit_cast<void*>(words[i]); };
    const BlasSession& s = *session_;
    s.check(s.cublasLtMatmul(s.handle, &product_, scale(0), pointer(1), &b_, pointer(0), &a_,
                             scale(gemm_.adds ? 0 : 1), pointer(gemm_.adds ? 3 : 2), &c_,
                             pointer(2), &c_, &choice_.algo, s.workspace->data, kWorkspaceBytes,
                             stream));
    has_run_ = true;
  }

  // The library loads its kernel at the first call.
  void warm_up(const Launch& launch, std::span<const int64_t> words,
               CUstream stream) const override {
    if (!has_run_) enqueue(launch, words, stream);
  }

 private:
  bool is_double() const { return part_type(gemm_.dtype) == DType::Float64; }

  Gemm::Operand output() const { return {false, gemm_.n, gemm_.m * gemm_.n}; }

  void set_mode(cublasLtMatmulDescAttributes_t which, const Gemm::Operand& operand) {
    const cublasOperation_t mode = operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    session_->check(session_->cublasLtMatmulDescSetAttribute(&product_, which, &mode, sizeof mode));
  }

  void describe(cublasLtMatrixLayoutOpaque_t& layout, int64_t rows, int64_t columns,
                const Gemm::Operand& operand, DType dtype) const {
    const BlasSession& s = *session_;
    if (operand.transposed) std::swap(rows, columns);
    s.check(s.cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, data_type(dtype), rows,
                                                columns, operand.leading));
    const auto batch = static_cast<int32_t>(gemm_.batch);
    s.check(s.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                               sizeof batch));
    s.check(s.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                               &operand.batch_stride, sizeof operand.batch_stride));
  }

  static uint32_t alignment(const Gemm::Operand& operand, DType dtype) {
    const int64_t steps = (operand.leading | operand.batch_stride) * size_of(dtype);
    return 1U << std::countr_zero(static_cast<uint64_t>(steps | operand.alignment));
  }

  void choose_algorithm() {
    const BlasSession& s = *session_;
    cublasLtMatmulPreferenceOpaque_t wishes{};
    s.check(s.cublasLtMatmulPreferenceInit_internal(&wishes, sizeof wishes));
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t which, auto value) {
      s.check(s.cublasLtMatmulPreferenceSetAttribute(&wishes, which, &value, sizeof value));
    };
    const uint32_t of_output = alignment(output(), gemm_.result);
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    // Partial sums stay in the compute type, and are added in a fixed order.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(gemm_.b, gemm_.dtype));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(gemm_.a, gemm_.dtype));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_output);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_output);
    int found = 0;
    const InContext context(s.queue);
    s.check(s.cublasLtMatmulAlgoGetHeuristic(s.handle, &product_, &b_, &a_, &c_, &c_, &wishes, 1,
                                             &choice_, &found));
    if (found == 0) s.check(CUBLAS_STATUS_NOT_SUPPORTED);
  }

  std::shared_ptr<BlasSession> session_;
  Gemm gemm_;
  // The library takes these by pointers that are not const, and only reads them.
  mutable cublasLtMatmulDescOpaque_t product_{};
  mutable cublasLtMatrixLayoutOpaque_t a_{}, b_{}, c_{};
  cublasLtMatmulHeuristicResult_t choice_{};
  mutable bool has_run_ = false;
};

}  // namespace

std::shared_ptr<BlasSession> open_blas(const Queue& queue, Backend& backend) {
  auto session =
      std::make_shared<BlasSession>(BlasSession{queue, backend.allocate(kWorkspaceBytes)});
  const InContext context(queue);
  session->check(session->cublasLtCreate(&session->handle));
  return session;
}

std::shared_ptr<Launchable> prepare_cublas(const std::shared_ptr<BlasSession>& session,
                                           Launcher& launcher, const Gemm& gemm) {
  if (gemm.batch > std::numeric_limits<int32_t>::max()) {
    fail(ErrorKind::Value, "matmul: a batch must have fewer than 2**31 matrices");
  }
  return std::make_shared<CublasProduct>(session, launcher, gemm);
}

}  // namespace vj
