// The CPU back end. A kernel has finished by the time it returns, so there is nothing to wait for.
#include "backend/backend.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/memory.h"
#include "backend/cpu/process.h"
#include "backend/cpu/products.h"
#include "backend/cpu/routines.h"
#include "backend/cpu/workers.h"
#include "backend/library.h"

namespace vj {
namespace {

class CpuKernel : public Launchable {
 public:
  CpuKernel(const std::string& name, const std::string& binary)
      : library_(open(name, binary)), entry_(library_.find<Entry>(name)) {}
  ~CpuKernel() override { library_.close(); }

  void run(const Launch& launch, std::span<const int64_t> words) const override {
    run_blocks(
        launch.blocks, launch.work,
        [this, given = words.data()](int64_t first, int64_t last) { entry_(given, first, last); });
  }

 private:
  using Entry = void(const int64_t* arguments, int64_t first, int64_t last);

  // The loader knows a library by its path, so a file's name is never used twice.
  static Library open(const std::string& name, const std::string& binary) {
    static int64_t loaded = 0;
    const TemporaryFolder folder;
    return Library(folder.write(strf("{}.{}.so", name, ++loaded), binary));
  }

  Library library_;
  Entry* entry_;
};

double own_seconds_since(double start, double waited_before) {
  return steady_seconds() - start - (seconds_waited - waited_before);
}

class CpuStopwatch : public Stopwatch {
 public:
  void time(const Launchable& launchable, const Launch& launch, std::span<const int64_t> words,
            Report report) override {
    const double start = steady_seconds(), waited = seconds_waited;
    launchable.run(launch, words);
    report({start, own_seconds_since(start, waited)});
  }

  double copy_rate() override {
    constexpr int64_t kBlock = 1 << 20, kBlocks = 256, kBytes = kBlock * kBlocks;
    std::vector<char> memory(2 * kBytes);
    double rate = 0;
    for (int i = 0; i < 3; ++i) {
      const double start = steady_seconds(), waited = seconds_waited;
      run_blocks(kBlocks, kBytes, [&](int64_t first, int64_t last) {
        char* from = memory.data() + first * kBlock;
        std::memcpy(from + kBytes, from, (last - first) * kBlock);
      });
      rate = std::max(rate, 2 * kBytes / own_seconds_since(start, waited));
    }
    return rate;
  }
};

class CpuBackend : public Backend {
 public:
  const Target& target() const override { return target_; }
  std::string description() const override { return strf("{} threads", usable_cores()); }
  bool is_synchronous() const override { return true; }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return allocate_on_host(bytes); }

  void upload(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void copy(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }

  void collective(const Collective& collective) override {
    const int part = collective.pattern == Collective::Pattern::Gather ? world.rank : 0;
    char* const own = collective.to + part * collective.bytes();
    if (own != collective.from) copy(own, collective.from, collective.bytes());
    world.collective(collective);
  }

  void wait() override {}

  std::shared_ptr<Launchable> load(const std::string& name, const std::string& binary) override {
    return std::make_shared<CpuKernel>(name, binary);
  }

  std::shared_ptr<Launchable> prepare(const LibraryCall& call) override {
    if (const auto* routine = std::get_if<MatrixRoutine>(&call)) return prepare_lapack(*routine);
    if (const auto* transform = std::get_if<FourierTransform>(&call))
      return prepare_host_fft(*transform);
    const Gemm* gemm = std::get_if<Gemm>(&call);
    return gemm != nullptr ? prepare_blas(*gemm) : prepare_blas(std::get<Convolution>(call));
  }

  Stopwatch& stopwatch() override { return stopwatch_; }
  void* counters(int64_t count) override {
    ensure(count <= kCounterCount, "few counters on the CPU");
    return shared_counters();
  }
  FaultRecord* allocate_records(int count) override {
    return records_.emplace_back(count, FaultRecord{}).data();
  }

 private:
  Target target_;
  CpuStopwatch stopwatch_;
  std::deque<std::vector<FaultRecord>> records_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace vj
