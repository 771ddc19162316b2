#include "base/threads.h"

#include <sched.h>

#include <thread>

namespace vj {

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  for (int i = 1; i < threads; ++i) std::thread(&ThreadPool::serve, this).detach();
}

void ThreadPool::run(int64_t count, const std::function<void(int64_t)>& task) {
  std::unique_lock lock(mutex_);
  task_ = &task;
  count_ = count;
  next_ = 0;
  lock.unlock();
  started_.notify_all();
  take_tasks();
  lock.lock();
  finished_.wait(lock, [&] { return busy_ == 0; });
  task_ = nullptr;
}

void ThreadPool::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    started_.wait(lock, [&] { return task_ != nullptr && next_ < count_; });
    ++busy_;
    lock.unlock();
    take_tasks();
    lock.lock();
    if (--busy_ == 0) finished_.notify_one();
  }
}

void ThreadPool::take_tasks() {
  for (int64_t i = next_++; i < count_; i = next_++) (*task_)(i);
}

}  // namespace vj
