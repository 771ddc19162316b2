#pragma once

#include "ops/transform/vmap.h"

namespace vj {

// The rule for a node whose op has none. A multi-output node gives another, whose Results are all
// batched.
Mapped map_by_kind(const MappedCall& m);

}  // namespace vj
