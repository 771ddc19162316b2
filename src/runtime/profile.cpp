#include "runtime/profile.h"

#include <unistd.h>

#include <set>
#include <unordered_map>

#include "base/hash.h"

namespace vj {
namespace {

struct Profiler {
  std::vector<std::shared_ptr<Profile>> running;
  std::unordered_map<Dims, std::shared_ptr<const Evaluated>, DimsHash> seen;
  std::set<Backend*> backends;  // that have timed something
};

Profiler& profiler() {
  static auto* state = new Profiler;
  return *state;
}

// So that each lap is reported to the profiles that ran when it began.
void settle_stopwatches() {
  for (Backend* backend : profiler().backends) {
    if (backend->is_usable()) backend->stopwatch().settle();
  }
}

void report_lap(const std::shared_ptr<const Evaluated>& evaluated, int launch, int thread,
                const Lap& lap) {
  for (const auto& profile : profiler().running) profile->add(evaluated, launch, thread, lap);
}

std::shared_ptr<const Evaluated> recognize(const Snapshot& snapshot, const Backend& backend) {
  const Origin* trigger = current_origin();
  const Snapshot::Key structure = snapshot.key();
  Dims key{reinterpret_cast<intptr_t>(&backend), reinterpret_cast<intptr_t>(trigger), flags.fuse};
  key.append(structure.begin(), structure.end());
  for (const Expr& node : snapshot.nodes()) {
    if (!node->evaluated()) key.push_back(reinterpret_cast<intptr_t>(node->origin));
  }
  std::shared_ptr<const Evaluated>& known = profiler().seen[std::move(key)];
  if (!known) {
    known = std::make_shared<const Evaluated>(
        Evaluated{{snapshot, backend.target()}, snapshot.nodes().back()->device, trigger->line});
  }
  return known;
}

}  // namespace

void Profile::start() {
  settle_stopwatches();
  profiler().running.push_back(shared_from_this());
  is_profiling = true;
}

void Profile::stop() {
  const auto leave = [](Profile* self) {
    Profiler& state = profiler();
    std::erase(state.running, self->shared_from_this());
    is_profiling = !state.running.empty();
    if (!is_profiling) state.seen.clear();
  };
  const std::unique_ptr<Profile, decltype(leave)> even_if_waiting_fails(this, leave);
  settle_stopwatches();
}

void Profile::add(const std::shared_ptr<const Evaluated>& evaluated, int launch, int thread,
                  const Lap& lap) {
  const auto [place, is_new] = places_.try_emplace(evaluated.get(), tallies.size());
  if (is_new) tallies.push_back({evaluated, {}, {}});
  Tally& tally = tallies[place->second];
  if (launch >= std::ssize(tally.launches)) tally.launches.resize(launch + 1);
  Total& total = launch == kOnHost ? tally.host : tally.launches[launch];
  ++total.calls;
  total.seconds += lap.seconds;
  if (spans.size() < kMaxSpans) {
    spans.push_back({place->second, launch, thread, lap});
  } else {
    ++dropped_spans;
  }
}

Probe::Probe(const Snapshot& snapshot, Backend& backend)
    : backend_(backend),
      evaluated_(recognize(snapshot, backend)),
      range_(strf("varjit {}:{}", evaluated_->trigger.file, evaluated_->trigger.number)),
      thread_(gettid()) {
  profiler().backends.insert(&backend);
}

Probe::~Probe() {
  report_lap(evaluated_, Profile::kOnHost, thread_, {start_, steady_seconds() - start_});
}

void Probe::run(const std::string& name, const Routine& routine, const Launch& launch,
                std::span<const int64_t> words) {
  const NamedRange range(name);
  backend_.stopwatch().time(routine, launch, words,
                            [evaluated = evaluated_, number = launches_++, thread = thread_](
                                const Lap& lap) { report_lap(evaluated, number, thread, lap); });
}

}  // namespace vj
