// Times launches on their device, and names them for other profilers.
#pragma once

#include <functional>
#include <span>

#include "base/host.h"
#include "base/launch.h"

namespace vj {

class Launchable;

struct TimeSpan {
  double start;  // as steady_seconds() counts
  double seconds;
};

// Every member needs the host's lock, and may give it up meanwhile.
class Stopwatch : NonCopyable {
 public:
  using Report = std::function<void(const TimeSpan&)>;

  virtual ~Stopwatch() = default;

  // Makes the launch. `report` is called once its time is known, at the latest by settle().
  virtual void time(const Launchable& launchable, const Launch& launch,
                    std::span<const int64_t> words, Report report) = 0;
  virtual void settle() {}
  // Bytes read and written per second, by the best of a few copies that no cache can hold.
  virtual double copy_rate() = 0;
};

// An NVTX range in this thread. It does nothing unless a tool such as Nsight Systems listens.
class NamedRange : NonCopyable {
 public:
  explicit NamedRange(const std::string& name);
  ~NamedRange();  // NOLINT(performance-trivially-destructible): only without CUDA
};

}  // namespace vj
