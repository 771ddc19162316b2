// What the core needs from the program that embeds it.
//
// One lock, held by the host, guards graphs, plans and flags: in Python it is the GIL. The core
// gives it up only in Unlocked scopes, which touch nothing but buffers and kernels.
#pragma once

#include <string>

namespace vj {

struct Host {
  void* (*unlock)() = [] { return static_cast<void*>(nullptr); };
  void (*relock)(void* state) = [](void*) {};
  // The path of a shared library or header folder, by a name such as "nvrtc". Needs the lock.
  std::string (*locate)(const std::string& name) = [](const std::string& name) {
    return "lib" + name + ".so";
  };
};

inline Host host;

class Unlocked {
 public:
  Unlocked() : state_(host.unlock()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { host.relock(state_); }

 private:
  void* state_;
};

}  // namespace vj
