// A pool of worker threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

namespace vj {

// The cores that this process may run on.
int usable_cores();

// Its threads sleep between jobs and are never joined, so it must live until the process ends.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);

  int threads() const { return threads_; }

  // Calls task(0) ... task(count - 1), which must not throw, in this thread and the workers.
  // One job at a time.
  void run(int64_t count, const std::function<void(int64_t)>& task);

 private:
  void serve();
  void take_tasks();

  int threads_;
  std::mutex mutex_;
  std::condition_variable started_, finished_;
  const std::function<void(int64_t)>* task_ = nullptr;  // null between jobs
  int64_t count_ = 0;
  std::atomic<int64_t> next_ = 0;
  int busy_ = 0;
};

}  // namespace vj
