// The device time of each launch, while a profile runs. Profiles cover all threads, and may nest.
#pragma once

#include <map>

#include "backend/backend.h"
#include "runtime/explain.h"

namespace vj {

// A graph that one line of the user's program had evaluated.
struct Evaluated {
  Explanation explanation;
  Device device;
  Line trigger;
};

class Profile : public std::enable_shared_from_this<Profile> {
 public:
  static constexpr size_t kMaxSpans = size_t{1} << 20;  // past these, only the totals grow
  static constexpr int kOnHost = -1;

  struct Total {
    int64_t calls = 0;
    double seconds = 0;
  };

  struct Tally {
    std::shared_ptr<const Evaluated> evaluated;
    Total host;                   // to plan, compile and launch it
    std::vector<Total> launches;  // in the plan's order, up to the last that ran
  };

  struct Span {
    int tally;
    int launch;  // or kOnHost, for a whole evaluation
    int thread;
    Lap lap;
  };

  // Both wait for the launches that are being timed.
  void start();
  void stop();

  void add(const std::shared_ptr<const Evaluated>& evaluated, int launch, int thread,
           const Lap& lap);

  std::vector<Tally> tallies;
  std::vector<Span> spans;
  int64_t dropped_spans = 0;

 private:
  std::map<const Evaluated*, int> places_;
};

inline bool is_profiling = false;

// Watches one evaluation, for as long as it lives.
class Probe {
 public:
  Probe(const Snapshot& snapshot, Backend& backend);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe();

  // The plan's next launch.
  void run(const std::string& name, const Routine& routine, const Launch& launch,
           std::span<const int64_t> words);

 private:
  Backend& backend_;
  double start_ = steady_seconds();
  std::shared_ptr<const Evaluated> evaluated_;
  NamedRange range_;
  int thread_;
  int launches_ = 0;
};

}  // namespace vj
