#include "backend/cpu/workers.h"

#include <pthread.h>

#include <algorithm>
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
// For each thread, between two chances to interrupt: about a tenth of a second.
constexpr int64_t kWorkInWave = int64_t{1} << 29;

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
  const int64_t wave = threads * ceil_div(kWorkInWave, block_work);
  const int64_t tasks = std::clamp<int64_t>(work / kLeastWorkInTask, 1, threads * kTasksPerThread);
  const int64_t share = ceil_div(std::min(blocks, wave), tasks);
  Unlocked unlocked;
  std::unique_lock turn(shared.turn);
  for (int64_t first = 0; first < blocks; first += wave) {
    if (first > 0) {  // other kernels may run meanwhile, and this one may never go on
      const Counters own = std::exchange(shared.counters, {});
      turn.unlock();
      unlocked.poll();
      turn.lock();
      shared.counters = own;
    }
    const int64_t last = std::min(blocks, first + wave);
    shared.pool.run(ceil_div(last - first, share), [&](int64_t task) {
      run(first + task * share, std::min(last, first + (task + 1) * share));
    });
  }
}

uint32_t* shared_counters() { return workers().counters.data(); }

}  // namespace vj
