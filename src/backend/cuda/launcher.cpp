#include "backend/cuda/launcher.h"

#include <algorithm>
#include <deque>

#include "backend/cuda/launch_graph.h"
#include "base/flags.h"
#include "base/host.h"

namespace vj {
namespace {

constexpr size_t kMinGraphLaunches = 8;  // a graph's own launch costs about two of a kernel's
// State that is not donated moves between a few addresses, and each set needs its own graph.
constexpr size_t kMaxGraphs = 4;
constexpr int64_t kRunsPerCapture = 64;  // so a plan whose addresses never settle loses little

}  // namespace

// A run is launched as a graph once an earlier one has agreed with it in all that cannot be
// patched.
class Launcher::Graphs : public GraphCache {
 public:
  Graphs(Launcher& launcher, size_t launches) : launcher_(launcher), launches_(launches) {}

  void begin(bool may_hold) override {
    launcher_.flush();
    if (may_hold && usable_) launcher_.holder_ = this;
  }

  void end() override {
    ++runs_;
    LaunchList& held = launcher_.held_;
    const bool whole = launcher_.holder_ == this && held.items().size() == launches_;
    if (whole) {
      const InContext context(launcher_.queue_);
      try {
        if (LaunchGraph* graph = graph_for(held)) {
          graph->launch(held);
          held.clear();
          ++stats.graph_launches;
        }
      } catch (const Error& error) {  // nothing was launched, and the plain way reports real faults
        usable_ = false;
        launcher_.flush();
        if (flags.log) host.log(strf("launching without a graph: {}", error.what()));
      }
    }
    launcher_.flush();
  }

 private:
  LaunchGraph* graph_for(const LaunchList& list) {
    std::vector<int64_t> fixed = LaunchGraph::fixed_words(list);
    for (const auto& [words, graph] : graphs_) {
      if (words == fixed) return graph.get();
    }
    const bool recurs = std::find(recent_.begin(), recent_.end(), fixed) != recent_.end();
    if (!recurs || captures_ >= int64_t{kMaxGraphs} + runs_ / kRunsPerCapture) {
      recent_.push_back(std::move(fixed));
      if (recent_.size() > kMaxGraphs) recent_.pop_front();
      return nullptr;
    }
    ++captures_;
    if (graphs_.size() == kMaxGraphs) graphs_.pop_front();
    auto graph = std::make_unique<LaunchGraph>(launcher_.queue_, launcher_.capture_stream(), list);
    return graphs_.emplace_back(std::move(fixed), std::move(graph)).second.get();
  }

  Launcher& launcher_;
  size_t launches_;
  bool usable_ = true;
  int64_t runs_ = 0, captures_ = 0;
  std::deque<std::pair<std::vector<int64_t>, std::unique_ptr<LaunchGraph>>> graphs_;
  std::deque<std::vector<int64_t>> recent_;  // the fixed words of runs that had no graph
};

void Launcher::submit(const CudaLaunchable& launchable, const Launch& launch,
                      std::span<const int64_t> words) {
  if (holder_ != nullptr) return held_.add(launchable, launch, words);
  const InContext context(queue_);
  launchable.enqueue(launch, words, queue_.stream);
}

void Launcher::flush() {
  if (std::exchange(holder_, nullptr) == nullptr) return;
  const InContext context(queue_);
  try {
    for (const LaunchList::Item& item : held_.items())
      item.launchable->enqueue(*item.launch, held_.words(item), queue_.stream);
  } catch (const Error&) {
    held_.clear();
    throw;
  }
  held_.clear();
}

void Launcher::flush_quietly() noexcept {
  try {
    flush();
  } catch (const Error&) {
    return;
  }
}

std::unique_ptr<GraphCache> Launcher::make_graph_cache(size_t launches) {
  return launches < kMinGraphLaunches ? nullptr : std::make_unique<Graphs>(*this, launches);
}

// Not the queue's own stream, which another thread may be waiting on.
CUstream Launcher::capture_stream() {
  if (capture_stream_ == nullptr) {
    queue_.driver.check(queue_.driver.cuStreamCreate(&capture_stream_, CU_STREAM_NON_BLOCKING),
                        "making a stream");
  }
  return capture_stream_;
}

}  // namespace vj
