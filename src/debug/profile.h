// The device time of each launch, while a profile runs. Profiles cover all threads, and may nest.
#pragma once

#include <map>

#include "backend/backend.h"
#include "debug/explain.h"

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

  struct Summary {
    std::shared_ptr<const Evaluated> evaluated;
    Total host;                   // to plan, compile and launch it
    std::vector<Total> launches;  // in the plan's order, up to the last that ran
  };

  struct Span {
    int summary;
    int launch;  // or kOnHost, for a whole evaluation
    int thread;
    TimeSpan time;
  };

  // Both wait for the launches that are being timed.
  void start();
  void stop();

  void add(const std::shared_ptr<const Evaluated>& evaluated, int launch, int thread,
           const TimeSpan& time);

  std::vector<Summary> summaries;
  std::vector<Span> spans;
  int64_t dropped_spans = 0;

 private:
  std::map<const Evaluated*, int> places_;
};

}  // namespace vj
