#include "base/threads.h"

#include <sched.h>

#include <chrono>
#include <thread>

namespace vj {
namespace {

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

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  for (int i = 1; i < threads; ++i) std::thread(&ThreadPool::serve, this).detach();
}

void ThreadPool::run(int64_t count, const std::function<void(int64_t)>& task) {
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

void ThreadPool::serve() {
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
void ThreadPool::wake_two() {
  mutex_.lock();  // a worker that has just seen no work is asleep by the time this is granted
  mutex_.unlock();
  started_.notify_one();
  started_.notify_one();
}

// A job cannot end while one of its tasks is claimed, so only then are its members read.
void ThreadPool::take_tasks() {
  for (int64_t left = unclaimed_--; left > 0; left = unclaimed_--) {
    (*task_)(count_ - left);
    if (--unfinished_ > 0) continue;
    const std::lock_guard lock(mutex_);
    finished_.notify_one();
  }
}

}  // namespace vj
