#include "backend/cuda/stopwatch.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <atomic>
#include <deque>

#include "backend/compiler.h"
#include "backend/cuda/events.h"

namespace vj {
namespace {

// It gives up after a few milliseconds, since a launch may wait for the device to be idle.
constexpr const char* kGateSource = R"(
struct Args {
  const volatile long long* opened;
  long long ticket;
};

extern "C" __global__ void profile_gate(Args a) {
  for (const long long start = clock64(); *a.opened < a.ticket && clock64() - start < 1 << 23;) {
  }
}
)";

constexpr size_t kLapsAtOnce = 64;  // are read together, to spare most launches the asking
constexpr size_t kMostCopiedBytes = size_t{1} << 30, kCopiedShareOfFree = 8;
constexpr int kCopies = 5;

class CudaStopwatch : public Stopwatch {
 public:
  CudaStopwatch(const Queue& queue, Launcher& launcher, Backend& backend)
      : queue_(queue), launcher_(launcher), opened_(backend.allocate_records(1)->value) {
    const KernelSource gate{"profile_gate", kGateSource};
    gate_ = backend.load(gate.name, compiler_for(backend.target()).compile(gate, [] {}).binary);
  }

  void time(const Launchable& launchable, const Launch& launch, std::span<const int64_t> words,
            Report report) override {
    const InContext context(queue_);
    if (last_ == nullptr) align_clocks();
    launcher_.flush();
    static_cast<const CudaLaunchable&>(launchable).warm_up(launch, words, queue_.stream);
    const int64_t ticket = ++tickets_;
    gate_->run({}, std::array<int64_t, 2>{reinterpret_cast<intptr_t>(&opened_), ticket});
    CUevent start = events_.record();
    launchable.run(launch, words);
    pending_.push_back({start, events_.record(), std::move(report)});
    std::atomic_ref(opened_).store(ticket, std::memory_order_release);
    if (pending_.size() % kLapsAtOnce == 0) report_finished();
  }

  void settle() override {
    const InContext context(queue_);
    events_.wait();
    report_finished();
    if (pending_.empty() && last_ != nullptr) events_.recycle(std::exchange(last_, nullptr));
  }

  // In memory of its own, which the pool does not keep afterwards.
  double copy_rate() override {
    const Driver& driver = queue_.driver;
    const InContext context(queue_);
    size_t free = 0, total = 0;
    driver.check(driver.cuMemGetInfo(&free, &total), "timing a copy");
    const size_t bytes = floor_pow2(std::min(kMostCopiedBytes, free / kCopiedShareOfFree));
    CUdeviceptr from = 0;
    driver.check(driver.cuMemAlloc(&from, 2 * bytes), "timing a copy");
    const ScopeExit release([&] { driver.cuMemFree(from); });
    std::vector<CUevent> marks{events_.record()};
    for (int i = 0; i < kCopies; ++i) {
      driver.check(driver.cuMemcpyDtoDAsync(from + bytes, from, bytes, queue_.stream),
                   "timing a copy");
      marks.push_back(events_.record());
    }
    events_.wait();
    double rate = 0;
    for (int i = 0; i < kCopies; ++i)
      rate = std::max(rate, 2.0 * static_cast<double>(bytes) / between(marks[i], marks[i + 1]));
    for (CUevent mark : marks) events_.recycle(mark);
    return rate;
  }

 private:
  struct Pending {
    CUevent start, end;
    Report report;
  };

  void align_clocks() {
    events_.wait();
    if (last_ != nullptr) return;  // another thread was quicker
    last_ = events_.record();
    last_seconds_ = steady_seconds();
  }

  double between(CUevent first, CUevent second) const {
    float milliseconds = 0;
    queue_.driver.check(queue_.driver.cuEventElapsedTime(&milliseconds, first, second),
                        "timing a kernel");
    return milliseconds * 1e-3;
  }

  // Each span is placed after the last, since a float's milliseconds are exact only over seconds.
  void report_finished() {
    while (!pending_.empty() && events_.has_passed(pending_.front().end)) {
      const Pending done = std::move(pending_.front());
      pending_.pop_front();
      const TimeSpan span{last_seconds_ + between(last_, done.start),
                          between(done.start, done.end)};
      last_seconds_ = span.start + span.seconds;
      events_.recycle(done.start);
      events_.recycle(std::exchange(last_, done.end));
      done.report(span);
    }
  }

  const Queue& queue_;
  Launcher& launcher_;
  Events events_{queue_, CU_EVENT_DEFAULT};
  std::shared_ptr<Launchable> gate_;
  int64_t& opened_;  // the last ticket that may pass, in memory that the device can read
  int64_t tickets_ = 0;
  std::deque<Pending> pending_;
  CUevent last_ = nullptr;  // whose time on the host's clock is known
  double last_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Stopwatch> make_cuda_stopwatch(const Queue& queue, Launcher& launcher,
                                               Backend& backend) {
  return std::make_unique<CudaStopwatch>(queue, launcher, backend);
}

NamedRange::NamedRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
NamedRange::~NamedRange() { nvtxRangePop(); }

}  // namespace vj
