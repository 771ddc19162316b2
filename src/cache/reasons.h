// For the log: why a kernel has to be compiled.
#pragma once

#include "cache/disk.h"

namespace vj {

// Compares it with the cache's entries of the same name.
std::string why_compiled(const CacheFolder& folder, const Compiler& compiler,
                         const KernelSource& source, Miss miss);

}  // namespace vj
