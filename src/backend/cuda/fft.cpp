#include "backend/cuda/fft.h"

#include <cufftXt.h>

#include <bit>

#include "backend/cuda/blas.h"
#include "base/host.h"

namespace vj {
namespace {

struct Cufft {
  Library library{host.locate("cufft")};
  VJ_SYMBOL(cufftCreate);
  VJ_SYMBOL(cufftDestroy);
  VJ_SYMBOL(cufftSetAutoAllocation);
  VJ_SYMBOL(cufftSetStream);
  VJ_SYMBOL(cufftSetWorkArea);
  VJ_SYMBOL(cufftXtMakePlanMany);
  VJ_SYMBOL(cufftXtExec);

  static void check(cufftResult result) {
    if (result == CUFFT_SUCCESS) return;
    fail(result == CUFFT_ALLOC_FAILED ? ErrorKind::Memory : ErrorKind::Device,
         "fft: cuFFT reports error {}", static_cast<int>(result));
  }
};

class CufftPlan : public CudaLaunchable {
 public:
  CufftPlan(const Queue& queue, Launcher& launcher, const FourierTransform& transform)
      : CudaLaunchable(launcher), queue_(queue), is_forward_(transform.is_forward()) {
    const InContext context(queue);
    Cufft::check(fft_.cufftCreate(&plan_));
    std::vector<long long> sizes(transform.sizes.begin(), transform.sizes.end());
    fft_.cufftSetAutoAllocation(plan_, 0);
    const cufftResult result = fft_.cufftXtMakePlanMany(
        plan_, static_cast<int>(sizes.size()), sizes.data(), nullptr, 1, 1,
        data_type(transform.input_type()), nullptr, 1, 1, data_type(transform.output_type()),
        transform.batch, &workspace_, data_type(transform.dtype));
    if (result != CUFFT_SUCCESS) fft_.cufftDestroy(plan_);
    Cufft::check(result);
  }

  // Its kernels read the plan's tables.
  ~CufftPlan() override {
    launcher().flush_quietly();
    const InContext context(queue_);
    queue_.driver.cuStreamSynchronize(queue_.stream);
    fft_.cufftDestroy(plan_);
  }

  int64_t workspace_bytes() const override { return static_cast<int64_t>(workspace_); }

  void enqueue(const Launch& /*launch*/, std::span<const int64_t> words,
               CUstream stream) const override {
    Cufft::check(fft_.cufftSetStream(plan_, stream));
    if (workspace_ > 0) Cufft::check(fft_.cufftSetWorkArea(plan_, std::bit_cast<void*>(words[2])));
    Cufft::check(fft_.cufftXtExec(plan_, std::bit_cast<void*>(words[0]),
                                  std::bit_cast<void*>(words[1]),
                                  is_forward_ ? CUFFT_FORWARD : CUFFT_INVERSE));
  }

 private:
  Cufft fft_;
  const Queue& queue_;
  bool is_forward_;
  cufftHandle plan_ = 0;
  size_t workspace_ = 0;
};

}  // namespace

std::shared_ptr<Launchable> prepare_cufft(const Queue& queue, Launcher& launcher,
                                          const FourierTransform& transform) {
  return std::make_shared<CufftPlan>(queue, launcher, transform);
}

}  // namespace vj
