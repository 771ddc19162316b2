// The kernels that back ends have loaded, by their source.
#include <map>

#include "cache/kernels.h"

namespace vj {
namespace {

using Loaded = std::unordered_map<std::string, std::shared_ptr<Launchable>>;

// Never destroyed: at exit a driver may be gone already.
std::map<const Backend*, Loaded>& loaded_by_backend() {
  static auto* all = new std::map<const Backend*, Loaded>;
  return *all;
}

// An entry that does not load must not outlive a repair of its compiler.
std::shared_ptr<Launchable> load_or_discard(Backend& backend, const KernelSource& source,
                                            const std::string& binary) {
  try {
    return backend.load(source.name, binary);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Device)
      CacheFolder(disk_cache.folder).discard(cache_key(compiler_for(backend.target()), source));
    throw;
  }
}

}  // namespace

std::vector<std::shared_ptr<Launchable>> load_kernels(
    Backend& backend, std::span<const KernelSource* const> sources) {
  Loaded& loaded = loaded_by_backend()[&backend];
  std::vector<std::shared_ptr<Launchable>> kernels;  // held, since other threads may unload
  std::vector<const KernelSource*> missing;
  for (const KernelSource* source : sources) {
    const auto found = loaded.find(source->text);
    kernels.push_back(found == loaded.end() ? nullptr : found->second);
    if (!kernels.back()) missing.push_back(source);
  }
  const std::vector<std::string> binaries = build_kernels(backend.target(), missing);
  auto binary = binaries.begin();
  for (size_t i = 0; i < sources.size(); ++i) {
    if (kernels[i]) continue;
    const KernelSource& source = *sources[i];
    if (!loaded.contains(source.text))
      loaded.emplace(source.text, load_or_discard(backend, source, *binary));
    kernels[i] = loaded.at(source.text);
    ++binary;
  }
  return kernels;
}

size_t loaded_kernel_count() {
  size_t count = 0;
  for (const auto& [backend, loaded] : loaded_by_backend()) count += loaded.size();
  return count;
}

void unload_idle_kernels() {
  for (auto& [backend, loaded] : loaded_by_backend())
    std::erase_if(loaded, [](const auto& kernel) { return kernel.second.use_count() == 1; });
}

}  // namespace vj
