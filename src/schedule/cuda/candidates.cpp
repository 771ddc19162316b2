#include "schedule/cuda/candidates.h"

namespace vj {
namespace {

constexpr double kAboutAsQuick = 1.02, kNegligibleTime = 1500;

struct Candidate {
  Form form;
  std::optional<Division> division;  // unless the form settles it
  Cost cost;
};

void build(const Candidate& candidate, Schedule& schedule, Kernel& kernel, const Target& target) {
  apply(candidate.form, schedule, kernel);
  if (schedule.has_vectors()) choose_accesses(schedule, kernel);
  if (candidate.division) apply(*candidate.division, schedule, kernel);
  if (schedule.has_vectors()) choose_early_and_late_loads(schedule, kernel);
  if (schedule.layout == Template::Plane) return;
  complete_schedule(schedule, kernel, target);
}

}  // namespace

void schedule_for_cuda(Schedule& schedule, Kernel& kernel, const Target& target, int rank) {
  std::vector<Candidate> candidates;
  for (const Form& form : forms_of(kernel, schedule)) {
    Kernel formed = kernel;
    Schedule tried = schedule;
    build({form}, tried, formed, target);
    const Tally tally = form.layout == Template::Plane ? tally_of_plane(formed, tried)
                                                       : tally_of(formed, tried, true);
    if (!tried.has_vectors()) {
      candidates.push_back({form, std::nullopt, estimate(formed, tried, tally, target)});
      continue;
    }
    for (const Division& division : divisions_of(formed, tried, tally, target)) {
      apply(division, tried, formed);
      candidates.push_back({form, division, estimate(formed, tried, tally, target)});
    }
  }
  ensure(!candidates.empty(), "a kernel to have a schedule");
  std::ranges::stable_sort(candidates, {}, [](const Candidate& c) { return c.cost.time; });
  // Of those that are about as quick, the first is the best at scale. So most sizes get one kernel.
  const double limit = candidates.front().cost.time * kAboutAsQuick + kNegligibleTime;
  const auto slower =
      std::ranges::find_if(candidates, [&](const Candidate& c) { return c.cost.time > limit; });
  const auto usual = std::ranges::min_element(candidates.begin(), slower, {},
                                              [](const Candidate& c) { return c.cost.at_scale; });
  std::rotate(candidates.begin(), usual, usual + 1);
  const Candidate& chosen = candidates[rank % candidates.size()];
  build(chosen, schedule, kernel, target);
  schedule.cost = chosen.cost;
  schedule.candidates = static_cast<int>(candidates.size());
}

}  // namespace vj
