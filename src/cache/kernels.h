// From kernel source to a loaded routine: memory first, then the disk, then the compiler.
#pragma once

#include "backend/backend.h"
#include "cache/disk.h"

namespace vj {

// Set by the host before anything is compiled. Unset, nothing is kept on disk.
inline std::optional<DiskCache> disk_cache;

// The binaries of `sources`, which are compiled in parallel, without the host's lock, if missing.
std::vector<std::string> build_kernels(const Target& target,
                                       std::span<const KernelSource* const> sources);

std::vector<std::shared_ptr<Routine>> load_kernels(Backend& backend,
                                                   std::span<const KernelSource* const> sources);

}  // namespace vj
