// The CPU back end. A routine has finished by the time it returns, so there is nothing to wait for.
#include "backend/backend.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>

#include "backend/cpu/blas.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/process.h"
#include "backend/library.h"
#include "base/host.h"
#include "base/threads.h"

namespace vj {
namespace {

constexpr int64_t kWorkForThreads = 1 << 18;  // scalar operations that outweigh waking a thread
constexpr int64_t kLeastWorkInTask = 1 << 16;
constexpr int64_t kTasksPerThread = 16;  // so that uneven tasks, or a late thread, even out

// Kernels share the threads and the counters, so they take turns.
struct Workers {
  std::mutex turn;
  ThreadPool pool{usable_cores()};
  std::array<uint32_t, kCounterCount> counters{};
};

Workers& workers() {
  static Workers* current = nullptr;
  static const int kForgetOnFork = pthread_atfork(nullptr, nullptr, [] { current = nullptr; });
  ensure(kForgetOnFork == 0, "to be told of a fork, which leaves the threads behind");
  if (current == nullptr) current = new Workers;
  return *current;
}

class CpuKernel : public Routine {
 public:
  CpuKernel(const std::string& name, const std::string& binary) {
    // The loader knows a library by its path, so a file's name is never used twice.
    static int64_t loaded = 0;
    const TemporaryFolder folder;
    entry_ = Library(folder.write(strf("{}.{}.so", name, ++loaded), binary)).find<Entry>(name);
  }

  void run(const Launch& launch, std::span<const int64_t> words) const override {
    Workers& shared = workers();
    if (launch.work < kWorkForThreads) {
      const std::lock_guard lock(shared.turn);
      entry_(words.data(), 0, launch.blocks);
      return;
    }
    const Unlocked unlocked;
    const std::lock_guard lock(shared.turn);
    const int64_t tasks =
        std::min(shared.pool.threads() * kTasksPerThread, launch.work / kLeastWorkInTask);
    const int64_t share = ceil_div(launch.blocks, tasks);
    shared.pool.run(ceil_div(launch.blocks, share), [&](int64_t task) {
      entry_(words.data(), task * share, std::min(launch.blocks, (task + 1) * share));
    });
  }

 private:
  using Entry = void(const int64_t* arguments, int64_t first, int64_t last);

  Entry* entry_ = nullptr;
};

class CpuBackend : public Backend {
 public:
  const Target& target() const override { return target_; }
  std::string description() const override { return strf("{} threads", usable_cores()); }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return allocate_on_host(bytes); }

  void upload(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void wait() override {}

  std::shared_ptr<Routine> load(const std::string& name, const std::string& binary) override {
    return std::make_shared<CpuKernel>(name, binary);
  }

  std::shared_ptr<Routine> prepare(const Gemm& gemm) override { return prepare_blas(gemm); }
  void* counters(int64_t count) override {
    ensure(count <= kCounterCount, "few counters on the CPU");
    return workers().counters.data();
  }
  FaultRecord* allocate_records(int count) override { return new FaultRecord[count]{}; }

 private:
  Target target_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace vj
