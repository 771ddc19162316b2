#include "backend/cpu/workers.h"

#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/launch.h"
#include "base/shape.h"
#include "base/threads.h"

namespace vj {
namespace {

constexpr int64_t kWorkForThreads = 1 << 18;  // scalar operations that outweigh waking a thread
constexpr int64_t kLeastWorkInTask = 1 << 16;
constexpr int64_t kTasksPerThread = 16;  // so that uneven tasks, or a late thread, even out
// Between two chances to interrupt. The first wave is a guess, and sets the size of the next.
constexpr double kWaveSeconds = 0.1;
constexpr int64_t kWorkInFirstWave = int64_t{1} << 26;  // for each thread

using Counters = std::array<uint32_t, kCounterCount>;

struct Workers {
  std::mutex turn;
  ThreadPool pool{usable_cores()};
  Counters counters{};
};

Workers& workers() {
  static Workers* current = nullptr;
  static const int kForgetOnFork = pthread_atfork(nullptr, nullptr, [] { current = nullptr; });
  ensure(kForgetOnFork == 0, "to be told of a fork, which leaves the threads behind");
  if (current == nullptr) current = new Workers;
  return *current;
}

}  // namespace

void run_blocks(int64_t blocks, int64_t work, const std::function<void(int64_t, int64_t)>& run) {
  Workers& shared = workers();
  std::unique_lock quick_turn(shared.turn, std::defer_lock);
  if (blocks == 0 || (work < kWorkForThreads && quick_turn.try_lock())) return run(0, blocks);

  const int64_t threads = shared.pool.threads();
  const int64_t block_work = std::max<int64_t>(work / blocks, 1);
  const int64_t tasks = std::clamp<int64_t>(work / kLeastWorkInTask, 1, threads * kTasksPerThread);
  int64_t each = ceil_div(kWorkInFirstWave, block_work);  // thread's blocks in a wave
  Counters own;
  Unlocked unlocked;
  for (int64_t first = 0, last = 0; first < blocks; first = last) {
    unlocked.poll();  // other kernels may run meanwhile, and this one may never go on
    std::unique_lock turn(shared.turn, std::defer_lock);
    wait_for_others([&] { turn.lock(); });
    last = std::min(blocks, first + threads * each);
    const int64_t share = ceil_div(last - first, tasks);
    const double start = steady_seconds();
    if (first > 0) shared.counters = own;
    shared.pool.run(ceil_div(last - first, share), [&](int64_t task) {
      run(first + task * share, std::min(last, first + (task + 1) * share));
    });
    if (last < blocks) own = std::exchange(shared.counters, {});
    const double scale = kWaveSeconds / std::max(steady_seconds() - start, kWaveSeconds / 1000);
    each = static_cast<int64_t>(std::ceil(static_cast<double>(each) * scale));
  }
}

uint32_t* shared_counters() { return workers().counters.data(); }

}  // namespace vj
