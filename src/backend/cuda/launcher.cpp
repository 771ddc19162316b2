#include "backend/cuda/launcher.h"

#include <algorithm>
#include <deque>

#include "backend/cuda/conditionals.h"
#include "base/flags.h"
#include "base/host.h"

namespace vj {
namespace {

constexpr int64_t kMinGraphLaunches = 8;  // a graph's own launch costs about two of a kernel's
constexpr int64_t kMaxGraphLaunches = 1 << 16;  // each takes the host about a kilobyte
// State that is not donated moves between a few addresses, and each set needs its own graph.
constexpr size_t kMaxGraphs = 4;
constexpr int64_t kRunsPerCapture = 64;  // so a plan whose addresses never settle loses little

}  // namespace

// A list of launches as a CUDA graph.
//
// It is captured from the calls that would launch them, so each node has the attributes and the
// order of a plain launch, and library calls need no special care.
class LaunchGraph : NonCopyable {
 public:
  // The arguments that cannot be patched. A graph serves the lists that agree in these.
  static std::vector<int64_t> fixed_words(const LaunchList& list) {
    std::vector<int64_t> fixed;
    for (const LaunchList::Item& item : list.items()) {
      fixed.push_back(reinterpret_cast<intptr_t>(item.launch));  // a run may skip some
      if (item.launchable->is_patchable()) continue;
      const std::span<const int64_t> words = list.words(item);
      fixed.insert(fixed.end(), words.begin(), words.end());
    }
    return fixed;
  }

  // Runs nothing. `streams` must be idle, and the queue's context current, as for launch().
  LaunchGraph(const Queue& queue, std::vector<CUstream>& streams, const LaunchList& list)
      : queue_(queue), words_(list.words()) {
    const Driver& driver = queue.driver;
    try {
      capture(streams, list);
      for (KernelNode& node : patchable_) {
        driver.check(driver.cuGraphKernelNodeGetParams(node.handle, &node.parameters),
                     "reading a graph's node");
      }
      driver.check(driver.cuGraphInstantiate(&executable_, graph_, 0), "instantiating a graph");
    } catch (...) {
      release();
      throw;
    }
  }

  ~LaunchGraph() { release(); }

  // Patches the nodes whose arguments differ from the last launch's.
  void launch(const LaunchList& list) {
    const Driver& driver = queue_.driver;
    for (KernelNode& node : patchable_) {
      const LaunchList::Item& item = list.items()[node.item];
      std::span<const int64_t> words = list.words(item);
      if (item.edge != LoopEdge::None) words = words.first(words.size() - 1);  // its handle stays
      int64_t* const current = words_.data() + item.first_word;
      if (std::equal(words.begin(), words.end(), current)) continue;
      std::copy(words.begin(), words.end(), current);
      void* arguments = current;
      CUDA_KERNEL_NODE_PARAMS parameters = node.parameters;
      parameters.kernelParams = &arguments;
      parameters.extra = nullptr;
      driver.check(driver.cuGraphExecKernelNodeSetParams(executable_, node.handle, &parameters),
                   "patching a graph");
    }
    driver.check(driver.cuGraphLaunch(executable_, queue_.stream), "launching a graph");
  }

 private:
  struct KernelNode {
    size_t item;
    CUgraphNode handle;
    CUDA_KERNEL_NODE_PARAMS parameters;
  };

  void capture(std::vector<CUstream>& streams, const LaunchList& list) {
    const Driver& driver = queue_.driver;
    CUstream stream = streams.front();
    // Relaxed, so that neither cuBLASLt's own calls nor those of other threads are refused
    // meanwhile.
    driver.check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED),
                 "capturing a graph");
    try {
      OpenLoops loops(queue_, streams);
      for (size_t i = 0; i < list.items().size(); ++i) {
        const auto [launchable, launch, first_word, edge] = list.items()[i];
        const auto words = std::span(words_).subspan(first_word, launch->arguments.size());
        if (edge != LoopEdge::None)
          words.back() = edge == LoopEdge::Opens ? loops.new_handle() : loops.handle();
        launchable->enqueue(*launch, words, loops.stream());
        if (launchable->is_patchable())
          patchable_.push_back({i, last_captured(loops.stream()), {}});
        if (edge == LoopEdge::Opens) loops.enter();
        if (edge == LoopEdge::Closes) loops.leave();
      }
    } catch (...) {
      driver.cuStreamEndCapture(stream, &graph_);
      throw;
    }
    driver.check(driver.cuStreamEndCapture(stream, &graph_), "capturing a graph");
  }

  // The next node would depend on it alone.
  CUgraphNode last_captured(CUstream stream) const {
    const Captured found = captured_on(queue_.driver, stream);
    if (found.count != 1)
      fail(ErrorKind::Device, "cuda: a kernel was not captured as one node of a graph");
    return *found.last;
  }

  // The driver lets a launch that is under way finish.
  void release() noexcept {
    const InContext context(queue_);
    if (executable_ != nullptr) queue_.driver.cuGraphExecDestroy(executable_);
    if (graph_ != nullptr) queue_.driver.cuGraphDestroy(graph_);
  }

  const Queue& queue_;
  CUgraph graph_ = nullptr;  // patching names its nodes, so it lives as long as the executable
  CUgraphExec executable_ = nullptr;
  std::vector<KernelNode> patchable_;
  std::vector<int64_t> words_;  // that the executable has now
};

// A run is launched as a graph once an earlier one has agreed with it in all that cannot be
// patched.
class Launcher::Graphs : public GraphCache {
 public:
  Graphs(Launcher& launcher, bool usable) : launcher_(launcher), usable_(usable) {}

  void begin(bool may_hold) override {
    launcher_.flush();
    if (may_hold && usable_) launcher_.holder_ = this;
  }

  void end() override {
    ++runs_;
    launcher_.loop_.clear(), launcher_.open_loops_ = 0;  // of a run that has failed
    LaunchList& held = launcher_.held_;
    if (launcher_.holder_ == this && !held.items().empty()) {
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
    const bool recurs = std::ranges::find(recent_, fixed) != recent_.end();
    if (!recurs || captures_ >= int64_t{kMaxGraphs} + runs_ / kRunsPerCapture) {
      recent_.push_back(std::move(fixed));
      if (recent_.size() > kMaxGraphs) recent_.pop_front();
      return nullptr;
    }
    ++captures_;
    if (graphs_.size() == kMaxGraphs) graphs_.pop_front();
    auto graph = std::make_unique<LaunchGraph>(launcher_.queue_, launcher_.capture_streams(), list);
    return graphs_.emplace_back(std::move(fixed), std::move(graph)).second.get();
  }

  Launcher& launcher_;
  bool usable_;
  int64_t runs_ = 0, captures_ = 0;
  std::deque<std::pair<std::vector<int64_t>, std::unique_ptr<LaunchGraph>>> graphs_;
  std::deque<std::vector<int64_t>> recent_;  // the fixed words of runs that had no graph
};

void Launcher::submit(const CudaLaunchable& launchable, const Launch& launch,
                      std::span<const int64_t> words) {
  const LoopEdge edge = LaunchList::edge_of(launch, words);
  if (open_loops_ > 0 || edge != LoopEdge::None) [[unlikely]] {
    loop_.add(launchable, launch, words);
    open_loops_ += edge == LoopEdge::Opens ? 1 : edge == LoopEdge::Closes ? -1 : 0;
    if (open_loops_ > 0) return;
    const LaunchList whole = std::exchange(loop_, {});
    if (holder_ == nullptr) return send(whole);
    for (const LaunchList::Item& item : whole.items())
      held_.add(*item.launchable, *item.launch, whole.words(item));
    return;
  }
  if (holder_ != nullptr && !launchable.can_be_captured()) flush();  // another thread's run
  if (holder_ != nullptr) return held_.add(launchable, launch, words);
  const InContext context(queue_);
  launchable.enqueue(launch, words, queue_.stream);
}

void Launcher::flush() {
  if (std::exchange(holder_, nullptr) == nullptr) return;
  const ScopeExit even_if_one_fails([this] { held_.clear(); });
  send(held_);
}

void Launcher::send(const LaunchList& list) {
  const InContext context(queue_);
  if (list.has_loops()) return LaunchGraph(queue_, capture_streams(), list).launch(list);
  for (const LaunchList::Item& item : list.items())
    item.launchable->enqueue(*item.launch, list.words(item), queue_.stream);
}

void Launcher::flush_quietly() noexcept {
  try {
    flush();
  } catch (const Error&) {
    return;
  }
}

std::unique_ptr<GraphCache> Launcher::make_graph_cache(int64_t launches, bool has_conditions) {
  if (launches < kMinGraphLaunches && !has_conditions) return nullptr;
  return std::make_unique<Graphs>(*this, launches <= kMaxGraphLaunches);
}

// Not the queue's own stream, which another thread may be waiting on.
std::vector<CUstream>& Launcher::capture_streams() {
  if (capture_streams_.empty()) capture_streams_.push_back(new_stream(queue_.driver));
  return capture_streams_;
}

}  // namespace vj
