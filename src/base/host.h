// What the core needs from the program that embeds it.
//
// One lock, held by the host, guards graphs, plans and flags: in Python it is the GIL. The core
// gives it up only in Unlocked scopes, which touch nothing but buffers and kernels.
#pragma once

#include <chrono>
#include <compare>
#include <cstdio>
#include <string>
#include <string_view>

#include "base/scope.h"

namespace vj {

struct FourierTransform;

// A line of the user's program.
struct Line {
  std::string file;
  int number = 0;  // 0 if there is none
  std::string function;
  std::string
      call;  // the host's library function that it called, if the core is not called directly

  auto operator<=>(const Line&) const = default;
};

// All but `relock` need the lock. Those after `caller` may run the host's code, and so let other
// threads change the graph.
struct Host {
  void* (*unlock)() = [] { return static_cast<void*>(nullptr); };
  void (*relock)(void* state) = [](void*) {};
  std::string (*sha256)(std::string_view data) = nullptr;  // in hexadecimal; the host must set it
  Line (*caller)() = [] { return Line{}; };
  // The path of a shared library or header folder, by a name such as "nvrtc".
  std::string (*locate)(const std::string& name) = [](const std::string& name) {
    return "lib" + name + ".so";
  };
  void (*poll)() = [] {};  // throws if the user has interrupted
  void (*log)(const std::string& message) = [](const std::string& message) {
    std::fprintf(stderr, "varjit: %s\n", message.c_str());
  };
  void (*warn)(const std::string& message) = log;
  void (*fft)(const FourierTransform& transform, void* from, void* to) = nullptr;
  std::string (*quote)(const Line& line) = [](const Line&) { return std::string(); };
};

inline Host host;

inline constexpr int64_t kCacheLine = 64;  // bytes

// The cores that this process may run on.
int usable_cores();

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// What this thread has spent waiting for others, which a profile leaves out of a kernel's time.
inline thread_local double seconds_waited = 0;

template <class Wait>
void wait_for_others(Wait wait) {
  const double start = steady_seconds();
  wait();
  seconds_waited += steady_seconds() - start;
}

// A library may be torn down at exit only once no thread is inside it. Threads that work without
// the lock are counted for that, and stop at their next chance once the process is closing.
class Busy : NonCopyable {
 public:
  Busy();
  ~Busy();
};

bool is_closing();
// For the host to call at exit, when it will never grant the lock again.
void wait_for_busy_threads();

// While it is set, this thread's Unlocked scopes do nothing. So no other thread sees its work half
// done, and no interrupt leaves it so.
inline thread_local bool keeps_lock = false;

class Unlocked : NonCopyable {
 public:
  Unlocked() {
    if (!keeps_lock) unlock();
  }
  ~Unlocked() {
    if (!keeps_lock) relock();
  }

  // Long work calls this often. Now and then it takes the lock and polls the host, so the caller
  // must hold nothing that a thread with the lock could wait for.
  void poll();

  static constexpr std::chrono::milliseconds kPollPeriod{20};

 private:
  friend class Relocked;

  void unlock();
  void relock();

  void* state_ = nullptr;
  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();  // the last poll
};

// Takes the lock back for a scope, if this thread is in an Unlocked one. The caller must hold
// nothing that a thread with the lock could wait for.
class Relocked : NonCopyable {
 public:
  Relocked();
  ~Relocked();

 private:
  Unlocked* outer_;
};

}  // namespace vj
