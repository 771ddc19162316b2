// A pool of worker threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

namespace vj {

// The cores that this process may run on.
int usable_cores();

// Its threads watch briefly for the next job, and then sleep. A job never waits for one to wake.
// They are never joined, so the pool must live until the process ends.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);

  int threads() const { return threads_; }

  // Calls task(0) ... task(count - 1), which must not throw, in this thread and the workers.
  // One job at a time.
  void run(int64_t count, const std::function<void(int64_t)>& task);

 private:
  void serve();
  void wake_two();
  void take_tasks();

  int threads_;
  std::mutex mutex_;
  std::condition_variable started_, finished_;
  const std::function<void(int64_t)>* task_ = nullptr;
  int64_t count_ = 0;
  std::atomic<int64_t> unclaimed_ = 0;  // tasks; below zero once none is left
  std::atomic<int64_t> unfinished_ = 0;
};

}  // namespace vj
