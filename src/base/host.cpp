#include "base/host.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <thread>

namespace vj {
namespace {

std::atomic<int> busy_threads = 0;
std::atomic<bool> closing = false;
thread_local Unlocked* open_scope = nullptr;  // while this thread is without the lock

// Only the thread that forked lives on, and it has the lock.
[[maybe_unused]] const int kForgetBusyOnFork =
    pthread_atfork(nullptr, nullptr, [] { busy_threads = 0; });

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Busy::Busy() { ++busy_threads; }
Busy::~Busy() { --busy_threads; }

bool is_closing() { return closing; }

void wait_for_busy_threads() {
  closing = true;
  while (busy_threads > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Unlocked::unlock() {
  ++busy_threads;
  state_ = host.unlock();
  open_scope = this;
}

void Unlocked::relock() {
  open_scope = nullptr;
  --busy_threads;
  wait_for_others([&] { host.relock(state_); });
}

void Unlocked::poll() {
  if (keeps_lock || std::chrono::steady_clock::now() - since_ < kPollPeriod) return;
  {
    const Relocked relocked;
    host.poll();
  }
  since_ = std::chrono::steady_clock::now();
}

Relocked::Relocked() : outer_(open_scope) {
  if (outer_ != nullptr) outer_->relock();
}

Relocked::~Relocked() {
  if (outer_ != nullptr) outer_->unlock();
}

}  // namespace vj
