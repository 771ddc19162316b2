// From kernel source to a loaded kernel: memory first, then the disk, then the compiler.
#pragma once

#include "backend/backend.h"
#include "cache/disk.h"

namespace vj {

struct DiskCache {
  std::filesystem::path folder;
  int64_t capacity;  // in bytes
};

// Set by the host before anything is compiled.
inline DiskCache disk_cache;

// The binaries of `sources`, which are compiled in parallel, without the host's lock, if missing.
// Throws if the user interrupts; those that were finished by then are in the cache.
std::vector<std::string> build_kernels(const Target& target,
                                       std::span<const KernelSource* const> sources);

std::vector<std::shared_ptr<Launchable>> load_kernels(Backend& backend,
                                                      std::span<const KernelSource* const> sources);

size_t loaded_kernel_count();
// Those that nothing else refers to.
void unload_idle_kernels();

}  // namespace vj
