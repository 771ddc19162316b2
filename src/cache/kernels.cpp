#include "cache/kernels.h"

#include <chrono>
#include <future>
#include <iostream>
#include <map>

#include "backend/compiler.h"
#include "base/flags.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/threads.h"
#include "codegen/templates.h"

namespace vj {
namespace {

const std::string& templates_digest() {
  static const std::string kDigest = [] {
    std::string all;
    for (const TemplateFile& file : template_files()) all += strf("{}\n{}\n", file.path, file.text);
    return sha256(all);
  }();
  return kDigest;
}

// Calls task(0) ... task(count - 1) on as many threads as there are cores.
void in_parallel(size_t count, const std::function<void(size_t)>& task) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) task(i);
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min<size_t>(count, usable_cores()); ++i) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

// Builds a batch of kernels, each distinct source once.
class Builder {
 public:
  explicit Builder(const Target& target)
      : compiler_(compiler_for(target)), disk_(disk_cache), log_(flags.log) {}

  void build(std::span<const KernelSource* const> sources) {
    std::vector<const KernelSource*> missing;
    for (const KernelSource* source : sources) {
      const auto [at, is_new] = binaries_.try_emplace(source->text);
      if (!is_new || fetch(*source, at->second)) continue;
      missing.push_back(source);
    }
    in_parallel(missing.size(),
                [&](size_t i) { binaries_.at(missing[i]->text) = compile(*missing[i]); });
  }

  const std::string& binary(const KernelSource& source) const { return binaries_.at(source.text); }

 private:
  std::string key_of(const KernelSource& source) const {
    return sha256(join({compiler_.identity(), templates_digest(), source.text}, "\n"));
  }

  bool fetch(const KernelSource& source, std::string& binary) const {
    std::optional<CacheEntry> entry = disk_ ? disk_->read(key_of(source)) : std::nullopt;
    if (!entry) return false;
    disk_->touch(entry->key);
    ++stats.disk_hits;
    if (log_)
      std::cerr << strf("varjit: found {} for {} in the cache\n", source.name, entry->target);
    binary = std::move(entry->binary);
    return true;
  }

  std::string compile(const KernelSource& source) const {
    const auto start = std::chrono::steady_clock::now();
    const CacheEntry entry{key_of(source), source.name, compiler_.target(), source.text,
                           compiler_.compile(source)};
    ++stats.compiles;
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    if (log_)
      std::cerr << strf("varjit: compiled {} for {} in {:.2f} s\n", source.name, entry.target,
                        took.count());

    static std::atomic<bool> warned = false;
    if (disk_ && !disk_->write(entry) && !warned.exchange(true)) {
      std::cerr << strf(
          "varjit: cannot write to {}, so kernels will be compiled again next time; "
          "set VARJIT_CACHE_DIR\n",
          disk_->folder().string());
    }
    return entry.binary;
  }

  const Compiler& compiler_;
  std::optional<DiskCache> disk_;
  bool log_;
  std::map<std::string, std::string> binaries_;  // by source
};

}  // namespace

std::vector<std::string> build_kernels(const Target& target,
                                       std::span<const KernelSource* const> sources) {
  if (sources.empty()) return {};
  Builder builder(target);
  const Unlocked unlocked;
  builder.build(sources);
  std::vector<std::string> binaries;
  binaries.reserve(sources.size());
  for (const KernelSource* source : sources) binaries.push_back(builder.binary(*source));
  return binaries;
}

std::vector<std::shared_ptr<Routine>> load_kernels(Backend& backend,
                                                   std::span<const KernelSource* const> sources) {
  static auto* by_backend =
      new std::map<const Backend*, std::unordered_map<std::string, std::shared_ptr<Routine>>>;
  auto& loaded = (*by_backend)[&backend];
  std::vector<const KernelSource*> missing;
  for (const KernelSource* source : sources) {
    if (!loaded.contains(source->text)) missing.push_back(source);
  }
  const std::vector<std::string> binaries = build_kernels(backend.target(), missing);
  for (size_t i = 0; i < missing.size(); ++i) {
    if (loaded.contains(missing[i]->text)) continue;
    loaded.emplace(missing[i]->text, backend.load(missing[i]->name, binaries[i]));
  }
  std::vector<std::shared_ptr<Routine>> routines;
  routines.reserve(sources.size());
  for (const KernelSource* source : sources) routines.push_back(loaded.at(source->text));
  return routines;
}

}  // namespace vj
