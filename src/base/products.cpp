#include "base/products.h"

namespace vj {
namespace {

int64_t along_all(const std::vector<Convolution::Axis>& axes, int64_t Convolution::Axis::*size) {
  int64_t count = 1;
  for (const Convolution::Axis& axis : axes) count *= axis.*size;
  return count;
}

}  // namespace

int64_t Gemm::Patches::taps() const {
  return along_all(transposes.empty() ? axes : transposes, &Convolution::Axis::taps);
}

int64_t Gemm::Patches::positions() const {
  return images * along_all(axes, &Convolution::Axis::output);
}

int64_t Gemm::Patches::pixels() const {
  return images * along_all(axes, &Convolution::Axis::input);
}

std::string_view name_of(const LibraryCall& call) {
  if (const auto* routine = std::get_if<MatrixRoutine>(&call)) return name_of(routine->kind);
  if (const auto* transform = std::get_if<FourierTransform>(&call)) return name_of(transform->kind);
  const Gemm* gemm = std::get_if<Gemm>(&call);
  if (gemm == nullptr) return "convolution";
  return gemm->grouping == Grouping::None ? "gemm" : "grouped_gemm";
}

}  // namespace vj
