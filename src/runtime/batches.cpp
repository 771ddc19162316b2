#include "runtime/batches.h"

#include <list>
#include <unordered_map>

#include "codegen/emit.h"

namespace vj {
namespace {

constexpr size_t kLeastJoined = 3;  // fewer do not pay for another kernel to compile
// That a step moves, or a whole batch. What a step reads stays alive while it waits.
constexpr int64_t kSmallStepBytes = 32 << 20, kMaxBatchBytes = 256 << 20;
// A batch's results are all allocated before any of the arrays that they replace is freed.
constexpr int64_t kSmallResultBytes = 12 << 20;

const std::string& text_of(const Launch& launch) {
  return std::get<KernelSource>(launch.routine).text;
}

int64_t bytes_moved(const Step& step) { return step.bytes_read + step.bytes_written; }

bool can_wait(const Step& step) {
  return step.launches.size() == 1 && batch_capacity(step.launches.front()) >= kLeastJoined &&
         step.aliases.empty() && step.repeats.empty() && bytes_moved(step) <= kSmallStepBytes &&
         step.bytes_written <= kSmallResultBytes;
}

template <class T>
void move_to_end(std::vector<T>& to, std::vector<T>& from) {
  std::ranges::move(from, std::back_inserter(to));
}

Step joined(std::vector<Step> steps, const Target& target) {
  std::unordered_map<int, int> readers;  // by node
  for (const Step& step : steps) {
    std::vector<int> named;
    for_each_named(step, [&](int n) { named.push_back(n); });
    sort_unique(named);
    for (const int n : named) ++readers[n];
  }
  Step all;
  for (Step& step : steps) {
    for (Step::Output& output : step.outputs)
      std::erase_if(output.overwritable, [&](int n) { return readers[n] > 1; });
    for (Argument& argument : step.launches.front().arguments) {
      if (argument.source == Argument::Source::Scratch) argument.value += all.scratch_bytes;
    }
    all.scratch_bytes += round_up(step.scratch_bytes, kVectorBytes);
    move_to_end(all.launches, step.launches);
    move_to_end(all.outputs, step.outputs);
    move_to_end(all.checks, step.checks);
    move_to_end(all.nodes, step.nodes);
    move_to_end(all.members, step.members);
    move_to_end(all.boundaries, step.boundaries);
    move_to_end(all.descriptions, step.descriptions);
    all.bytes_read += step.bytes_read;
    all.bytes_written += step.bytes_written;
  }
  sort_unique(all.checks);
  sort_unique(all.nodes);
  join_launches(all, 0, target);
  return all;
}

class Batcher {
 public:
  explicit Batcher(const Target& target) : target_(target) {}

  void add(Step step, bool waits) {
    for_each_named(step, [&](int n) {
      if (const auto maker = makers_.find(n); maker != makers_.end()) flush(maker->second);
    });
    if (!waits) return steps_.push_back(std::move(step));
    auto batch = std::ranges::find_if(waiting_, [&](const Batch& other) {
      return text_of(other.steps.front().launches.front()) == text_of(step.launches.front());
    });
    if (batch == waiting_.end()) batch = waiting_.emplace(waiting_.end());
    for (const Step::Output& output : step.outputs) makers_[output.node] = batch;
    batch->bytes += bytes_moved(step);
    const size_t capacity = batch_capacity(step.launches.front());
    batch->steps.push_back(std::move(step));
    if (batch->steps.size() == capacity || batch->bytes > kMaxBatchBytes) flush(batch);
  }

  std::vector<Step> finish() && {
    while (!waiting_.empty()) flush(waiting_.begin());
    return std::move(steps_);
  }

 private:
  struct Batch {
    std::vector<Step> steps;
    int64_t bytes = 0;
  };

  void flush(std::list<Batch>::iterator batch) {
    for (const Step& step : batch->steps) {
      for (const Step::Output& output : step.outputs) makers_.erase(output.node);
    }
    batch->steps.size() < kLeastJoined ? move_to_end(steps_, batch->steps)
                                       : steps_.push_back(joined(std::move(batch->steps), target_));
    waiting_.erase(batch);
  }

  const Target& target_;
  std::vector<Step> steps_;
  std::list<Batch> waiting_;
  std::unordered_map<int, std::list<Batch>::iterator> makers_;  // by node
};

}  // namespace

void join_launches(Step& step, size_t first, const Target& target) {
  std::vector<std::vector<size_t>> batches;
  std::unordered_map<std::string_view, size_t> open;  // by source
  for (size_t i = 0; i < step.launches.size(); ++i) {
    const size_t capacity = i < first ? 1 : batch_capacity(step.launches[i]);
    size_t& number = open.try_emplace(text_of(step.launches[i]), batches.size()).first->second;
    if (number < batches.size() &&
        (batches[number].size() >= capacity || batches[number][0] < first))
      number = batches.size();
    if (number == batches.size()) batches.emplace_back();
    batches[number].push_back(i);
  }
  std::vector<Launch> launches;
  std::vector<Step::Description> descriptions;
  for (const std::vector<size_t>& batch : batches) {
    auto members = map_to_vector(batch, [&](size_t i) { return std::move(step.launches[i]); });
    if (members.size() >= kLeastJoined) members = {emit_batch(members, target)};
    for (size_t i = 0; i < members.size() && !step.descriptions.empty(); ++i) {
      Step::Description& description = descriptions.emplace_back(step.descriptions[batch[i]]);
      if (members.size() < batch.size())
        description.schedule.push_back({"joined", int64_t{std::ssize(batch)}});
    }
    move_to_end(launches, members);
  }
  step.launches = std::move(launches);
  step.descriptions = std::move(descriptions);
}

void join_small_steps(Plan& plan, const Target& target) {
  std::unordered_map<std::string_view, size_t> counts;  // by source
  for (const Step& step : plan.steps) {
    if (can_wait(step)) ++counts[text_of(step.launches.front())];
  }
  const std::vector<bool> waits = map_to_vector(plan.steps, [&](const Step& step) {
    return can_wait(step) && counts[text_of(step.launches.front())] >= kLeastJoined;
  });
  Batcher batcher(target);
  for (size_t s = 0; s < waits.size(); ++s) batcher.add(std::move(plan.steps[s]), waits[s]);
  plan.steps = std::move(batcher).finish();
}

}  // namespace vj
