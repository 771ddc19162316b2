// Host memory for arrays.
#pragma once

#include "base/buffer.h"

namespace vj {

// A large block is kept for reuse when its buffer dies, up to a limit, since faulting in fresh
// pages takes longer than most kernels. The buffer may die in any thread.
std::shared_ptr<Buffer> allocate_on_host(int64_t bytes);

}  // namespace vj
