#include "cache/kernels.h"

#include <future>
#include <map>
#include <mutex>

#include "base/flags.h"
#include "base/host.h"
#include "cache/reasons.h"

namespace vj {
namespace {

auto& known_sizes = *new KnownSizes;

// Builds a batch of kernels, each distinct source once. Only build() is without the host's lock.
class Builder : NonCopyable {
 public:
  explicit Builder(const Target& target)
      : compiler_(compiler_for(target)), sizes_(std::exchange(known_sizes, {})) {
    templates_digest();  // made now, since a fork could leave it half made
  }
  ~Builder() { known_sizes = std::move(sizes_); }

  void build(std::span<const KernelSource* const> sources) {
    Unlocked unlocked;
    const CacheFolder folder(disk_.folder);
    for (const KernelSource* source : sources) {
      const auto [at, is_new] = binaries_.try_emplace(source->text);
      if (is_new) fetch(folder, *source, at->second);
      unlocked.poll();
    }
    if (jobs_.empty()) return;
    std::exception_ptr failure;
    try {
      compile_all(folder, unlocked);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    store_finished();
    CacheFolder(disk_.folder).trim(disk_.capacity, sizes_);
    if (failure) std::rethrow_exception(failure);
  }

  void report() const {
    for (const std::string& message : hits_) host.log(message);
    for (const Job& job : jobs_) {
      if (logs_) host.log(job.message);
      static bool warned = false;
      if (job.trouble.empty() || std::exchange(warned, true)) continue;
      host.log(
          strf("cannot use the cache in {}: {}. Kernels will be compiled again next time; "
               "VARJIT_CACHE_DIR sets another folder",
               disk_.folder.string(), job.trouble));
    }
  }

  const std::string& binary(const KernelSource& source) const { return binaries_.at(source.text); }

 private:
  struct Job {
    std::string* binary;
    CacheEntry entry;
    std::string reason;
    std::string message = {}, trouble = {};
  };

  std::string title(const KernelSource& source, const std::string& key) const {
    return strf("{} for {} ({:.12})", source.name, compiler_.target(), key);
  }

  void fetch(const CacheFolder& folder, const KernelSource& source, std::string& binary) {
    const std::string key = cache_key(compiler_, source);
    Lookup found = folder.read(key);
    if (const Miss* miss = std::get_if<Miss>(&found)) {
      jobs_.push_back({&binary,
                       {key, source, compiler_.target(), compiler_.identity(), templates_digest()},
                       logs_ ? why_compiled(folder, compiler_, source, *miss) : ""});
      return;
    }
    folder.touch(key);
    ++stats.disk_hits;
    if (logs_) hits_.push_back(strf("found {} in the cache", title(source, key)));
    binary = std::move(std::get<CacheEntry>(found).compiled.binary);
  }

  // In other threads, so that this one can hear the user. It also stores what they finish.
  void compile_all(const CacheFolder& folder, Unlocked& unlocked) {
    std::atomic<size_t> next = 0;
    std::atomic<bool> cancelled = false;
    const Tick tick = [&] {
      if (cancelled || is_closing()) fail(ErrorKind::Compile, "compiling was cancelled");
    };
    const auto work = [&] {
      const Busy busy;
      for (size_t i = next++; i < jobs_.size(); i = next++) compile(jobs_[i], tick);
    };
    std::vector<std::future<void>> workers;
    try {
      while (workers.size() < std::min<size_t>(jobs_.size(), usable_cores()))
        workers.push_back(std::async(std::launch::async, work));
      folder.total_bytes(sizes_);  // the slow part of trimming a large cache, done meanwhile
      for (std::future<void>& worker : workers) {
        while (worker.wait_for(Unlocked::kPollPeriod) != std::future_status::ready) {
          store_finished();
          unlocked.poll();
        }
        worker.get();
      }
    } catch (const std::exception&) {
      cancelled = true;
      throw;
    }
  }

  void compile(Job& job, const Tick& tick) {
    tick();
    const double start = steady_seconds();
    job.entry.compiled = compiler_.compile(job.entry.source, tick);
    job.entry.seconds = steady_seconds() - start;
    ++stats.compiles;
    const std::lock_guard lock(mutex_);
    finished_.push_back(&job);
  }

  void store_finished() {
    std::unique_lock lock(mutex_);
    const std::vector<Job*> finished = std::exchange(finished_, {});
    lock.unlock();
    for (Job* job : finished) {
      CacheEntry& entry = job->entry;
      job->message = strf("compiled {} in {:.2f} s, since {}", title(entry.source, entry.key),
                          entry.seconds, job->reason);
      job->trouble = CacheFolder(disk_.folder, CacheFolder::IfAbsent::Create).write(entry);
      *job->binary = std::move(entry.compiled.binary);
    }
  }

  const Compiler& compiler_;
  const DiskCache disk_ = disk_cache;
  const bool logs_ = flags.log;
  KnownSizes sizes_;
  std::map<std::string, std::string> binaries_;  // by source
  std::vector<std::string> hits_;
  std::vector<Job> jobs_;
  std::mutex mutex_;
  std::vector<Job*> finished_;  // and not yet stored; under the mutex
};

// The kernels that a back end has loaded, by their source.
using Loaded = std::unordered_map<std::string, std::shared_ptr<Launchable>>;

// Never destroyed: at exit a driver may be gone already.
auto& loaded_by_backend = *new std::map<const Backend*, Loaded>;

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

std::vector<std::string> build_kernels(const Target& target,
                                       std::span<const KernelSource* const> sources) {
  if (sources.empty()) return {};
  Builder builder(target);
  builder.build(sources);
  builder.report();
  return map_to_vector(sources,
                       [&](const KernelSource* source) { return builder.binary(*source); });
}

std::vector<std::shared_ptr<Launchable>> load_kernels(
    Backend& backend, std::span<const KernelSource* const> sources) {
  Loaded& loaded = loaded_by_backend[&backend];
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
  for (const auto& [backend, loaded] : loaded_by_backend) count += loaded.size();
  return count;
}

void unload_idle_kernels() {
  for (auto& [backend, loaded] : loaded_by_backend)
    std::erase_if(loaded, [](const auto& kernel) { return kernel.second.use_count() == 1; });
}

}  // namespace vj
