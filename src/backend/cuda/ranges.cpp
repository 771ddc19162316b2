#include <nvtx3/nvToolsExt.h>

#include "backend/stopwatch.h"

namespace vj {

NamedRange::NamedRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
NamedRange::~NamedRange() { nvtxRangePop(); }

}  // namespace vj
