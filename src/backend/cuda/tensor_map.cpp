#include "backend/cuda/tensor_map.h"

#include <bit>
#include <cstring>

namespace vj {

void encode_tensor_map(const Driver& driver, const TensorMap& map, std::span<int64_t> words) {
  static_assert(sizeof(CUtensorMap) == kTensorMapWords * sizeof(int64_t));
  constexpr size_t kRank = kMaxPatchAxes + 2;
  std::array<cuuint64_t, kRank> sizes{}, strides{};
  std::ranges::copy(map.sizes, sizes.begin());
  std::ranges::copy(map.strides, strides.begin());
  std::array<cuuint32_t, kRank> steps{1, 1, 1, 1, 1};
  std::array<int, kMaxPatchAxes> lower{}, upper{};
  for (size_t d = 0; d < map.traversals.size(); ++d) {
    lower[d] = static_cast<int>(map.traversals[d].lower);
    upper[d] = static_cast<int>(map.traversals[d].upper);
    steps[d + 1] = static_cast<cuuint32_t>(map.traversals[d].stride);
  }
  const std::array<cuuint32_t, 4> box{static_cast<cuuint32_t>(map.line_bytes / map.element_bytes),
                                      static_cast<cuuint32_t>(map.lines), 1, 1};
  CUtensorMap encoded{};
  const auto call = [&](const auto& encode, auto... shape) {
    return encode(
        &encoded,
        map.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
        static_cast<cuuint32_t>(map.sizes.size()), std::bit_cast<void*>(words[0]), sizes.data(),
        strides.data(), shape..., steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
        map.line_bytes == kLineOfBoxBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  driver.check(map.traversals.empty() ? call(driver.cuTensorMapEncodeTiled, box.data())
                                      : call(driver.cuTensorMapEncodeIm2col, lower.data(),
                                             upper.data(), box[0], box[1]),
               "describing an operand");
  std::memcpy(words.data(), &encoded, sizeof encoded);
}

}  // namespace vj
