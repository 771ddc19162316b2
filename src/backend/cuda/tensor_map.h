// The driver's descriptions of arrays for the tensor memory accelerator.
#pragma once

#include <span>

#include "backend/cuda/driver.h"
#include "base/launch.h"

namespace vj {

// Replaces `words`, of which the first is the array's address. The context must be current.
void encode_tensor_map(const Driver& driver, const TensorMap& map, std::span<int64_t> words);

}  // namespace vj
