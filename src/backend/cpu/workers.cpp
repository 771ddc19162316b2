#include "backend/cpu/workers.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/launch.h"
#include "base/shape.h"

namespace vj {
namespace {

constexpr int64_t kWorkForThreads = 1 << 19;  // scalar operations that outweigh waking a thread
constexpr int64_t kLeastWorkInTask = 1 << 17;
constexpr int64_t kTasksPerThread = 16;  // so that uneven tasks, or a late thread, even out
// Between two chances to interrupt. The first wave is a guess, and sets the size of the next.
constexpr double kWaveSeconds = 0.1;
constexpr int64_t kWorkInFirstWave = int64_t{1} << 26;  // for each thread

// Longer than Python takes between two kernels, and about what sleeping and waking would cost.
constexpr std::chrono::microseconds kPatience{100};

template <class Condition>
bool comes_true_soon(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return true;
}

// Its threads watch briefly for the next job, and then sleep. A job never waits for one to wake.
// They are never joined, so the pool must live until the process ends.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) : threads_(threads) {
    for (int i = 1; i < threads; ++i) std::thread(&ThreadPool::serve, this).detach();
  }

  int threads() const { return threads_; }

  // Calls task(0) ... task(count - 1), which must not throw, in this thread and the workers.
  // One job at a time.
  void run(int64_t count, const std::function<void(int64_t)>& task) {
    task_ = &task;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    if (count > 1) wake_two();
    take_tasks();
    const auto is_done = [&] { return unfinished_ == 0; };
    if (comes_true_soon(is_done)) return;
    std::unique_lock lock(mutex_);
    finished_.wait(lock, is_done);
  }

 private:
  void serve() {
    const auto has_work = [&] { return unclaimed_ > 0; };
    while (true) {
      if (!comes_true_soon(has_work)) {
        std::unique_lock lock(mutex_);
        started_.wait(lock, has_work);
        lock.unlock();
        wake_two();
      }
      take_tasks();
    }
  }

  // Each that wakes does the same, so that no thread pays for waking them all.
  void wake_two() {
    mutex_.lock();  // a worker that has just seen no work is asleep by the time this is granted
    mutex_.unlock();
    started_.notify_one();
    started_.notify_one();
  }

  // A job cannot end while one of its tasks is claimed, so only then are its members read.
  void take_tasks() {
    for (int64_t left = unclaimed_--; left > 0; left = unclaimed_--) {
      (*task_)(count_ - left);
      if (--unfinished_ > 0) continue;
      const std::lock_guard lock(mutex_);
      finished_.notify_one();
    }
  }

  int threads_;
  std::mutex mutex_;
  std::condition_variable started_, finished_;
  const std::function<void(int64_t)>* task_ = nullptr;
  int64_t count_ = 0;
  std::atomic<int64_t> unclaimed_ = 0;  // tasks; below zero once none is left
  std::atomic<int64_t> unfinished_ = 0;
};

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

void run_blocks(int64_t blocks, int64_t work, const std::function<void(int64_t, int64_t)>& run,
                Lockable* needed) {
  Workers& shared = workers();
  std::unique_lock quick_turn(shared.turn, std::defer_lock);
  const bool is_quick = work < kWorkForThreads && needed == nullptr;
  if (blocks == 0 || (is_quick && quick_turn.try_lock())) return run(0, blocks);

  const int64_t threads = shared.pool.threads();
  const int64_t block_work = std::max<int64_t>(work / blocks, 1);
  const int64_t tasks = std::clamp<int64_t>(work / kLeastWorkInTask, 1, threads * kTasksPerThread);
  int64_t each = ceil_div(kWorkInFirstWave, block_work);  // thread's blocks in a wave
  Counters own;
  Unlocked unlocked;
  for (int64_t first = 0, last = 0; first < blocks; first = last) {
    unlocked.poll();  // other kernels may run meanwhile, and this one may never go on
    std::unique_lock turn(shared.turn, std::defer_lock);
    std::unique_lock<Lockable> held;
    wait_for_others([&] {
      turn.lock();
      if (needed != nullptr) held = std::unique_lock(*needed);
    });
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
