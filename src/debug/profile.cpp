#include "debug/profile.h"

#include <unistd.h>

#include <set>
#include <unordered_map>

#include "base/hash.h"
#include "runtime/evaluate.h"
#include "runtime/executable.h"

namespace vj {
namespace {

struct Profiler {
  std::vector<std::shared_ptr<Profile>> running;
  std::unordered_map<Dims, std::shared_ptr<const Evaluated>, DimsHash> seen;
  std::set<Backend*> backends;  // that have timed something
};

auto& profiler = *new Profiler;

// So that each launch is reported to the profiles that ran when it began.
void settle_stopwatches() {
  for (Backend* backend : profiler.backends) {
    if (backend->is_usable()) backend->stopwatch().settle();
  }
}

void report_time(const std::shared_ptr<const Evaluated>& evaluated, int launch, int thread,
                 const TimeSpan& time) {
  for (const auto& profile : profiler.running) profile->add(evaluated, launch, thread, time);
}

std::shared_ptr<const Evaluated> recognize(const Snapshot& snapshot, const Backend& backend) {
  const Origin* trigger = current_origin();
  const Snapshot::Key structure = snapshot.key();
  Dims key{reinterpret_cast<intptr_t>(&backend), reinterpret_cast<intptr_t>(trigger),
           flags.plan_word()};
  key.append(structure.begin(), structure.end());
  for (const Expr& node : snapshot.nodes()) {
    if (!node->evaluated()) key.push_back(reinterpret_cast<intptr_t>(node->origin));
  }
  std::shared_ptr<const Evaluated>& known = profiler.seen[std::move(key)];
  if (!known) {
    known = std::make_shared<const Evaluated>(
        Evaluated{{snapshot, backend.target()}, snapshot.nodes().back()->device, trigger->line});
  }
  return known;
}

// Times one evaluation for as long as it lives, and each of its launches.
class EvaluationTimer : public LaunchHook {
 public:
  EvaluationTimer(const Snapshot& snapshot, Backend& backend)
      : backend_(backend),
        evaluated_(recognize(snapshot, backend)),
        range_(strf("varjit {}:{}", evaluated_->trigger.file, evaluated_->trigger.number)) {
    profiler.backends.insert(&backend);
  }

  ~EvaluationTimer() override {
    report_time(evaluated_, Profile::kOnHost, thread_, {start_, steady_seconds() - start_});
  }

  void run(int number, const std::string& name, const Launchable& launchable, const Launch& launch,
           std::span<const int64_t> words) override {
    const NamedRange range(name);
    const auto report = [evaluated = evaluated_, number, thread = thread_](const TimeSpan& time) {
      report_time(evaluated, number, thread, time);
    };
    backend_.stopwatch().time(launchable, launch, words, report);
  }

 private:
  Backend& backend_;
  double start_ = steady_seconds();
  std::shared_ptr<const Evaluated> evaluated_;
  NamedRange range_;
  int thread_ = gettid();
};

}  // namespace

void Profile::start() {
  settle_stopwatches();
  profiler.running.push_back(shared_from_this());
  make_launch_hook = [](const Snapshot& snapshot, Backend& backend) -> std::unique_ptr<LaunchHook> {
    return std::make_unique<EvaluationTimer>(snapshot, backend);
  };
}

void Profile::stop() {
  const ScopeExit even_if_waiting_fails([this] {
    std::erase(profiler.running, shared_from_this());
    if (!profiler.running.empty()) return;
    make_launch_hook = nullptr;
    profiler.seen.clear();
  });
  settle_stopwatches();
}

void Profile::add(const std::shared_ptr<const Evaluated>& evaluated, int launch, int thread,
                  const TimeSpan& time) {
  const auto [place, is_new] = places_.try_emplace(evaluated.get(), summaries.size());
  if (is_new) summaries.push_back({evaluated, {}, {}});
  Summary& summary = summaries[place->second];
  if (launch >= std::ssize(summary.launches)) summary.launches.resize(launch + 1);
  Total& total = launch == kOnHost ? summary.host : summary.launches[launch];
  ++total.calls;
  total.seconds += time.seconds;
  if (spans.size() < kMaxSpans) {
    spans.push_back({place->second, launch, thread, time});
  } else {
    ++dropped_spans;
  }
}

}  // namespace vj
