#include "backend/cuda/launcher.h"

#include <algorithm>
#include <deque>

#include "base/flags.h"
#include "base/host.h"

namespace vj {
namespace {

constexpr size_t kMinGraphLaunches = 8;  // a graph's own launch costs about two of a kernel's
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

  // Runs nothing. `stream` must be idle, and the queue's context current, as for launch().
  LaunchGraph(const Queue& queue, CUstream stream, const LaunchList& list)
      : queue_(queue), words_(list.words()) {
    const Driver& driver = queue.driver;
    try {
      capture(stream, list);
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
      const std::span<const int64_t> words = list.words(item);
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

  void capture(CUstream stream, const LaunchList& list) {
    const Driver& driver = queue_.driver;
    // Relaxed, so that neither cuBLASLt's own calls nor those of other threads are refused
    // meanwhile.
    driver.check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED),
                 "capturing a graph");
    try {
      for (size_t i = 0; i < list.items().size(); ++i) {
        const LaunchList::Item& item = list.items()[i];
        item.launchable->enqueue(*item.launch, list.words(item), stream);
        if (item.launchable->is_patchable()) patchable_.push_back({i, last_captured(stream), {}});
      }
    } catch (...) {
      driver.cuStreamEndCapture(stream, &graph_);
      throw;
    }
    driver.check(driver.cuStreamEndCapture(stream, &graph_), "capturing a graph");
  }

  // The next node would depend on it alone.
  CUgraphNode last_captured(CUstream stream) const {
    const Driver& driver = queue_.driver;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* nodes = nullptr;
    size_t count = 0;
#if CUDA_VERSION >= 13000
    const CUgraphEdgeData* edges = nullptr;
    const CUresult result =
        driver.cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count);
#else
    const CUresult result =
        driver.cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count);
#endif
    driver.check(result, "capturing a graph");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE || count != 1)
      fail(ErrorKind::Device, "cuda: a kernel was not captured as one node of a graph");
    return *nodes;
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
  explicit Graphs(Launcher& launcher) : launcher_(launcher) {}

  void begin(bool may_hold) override {
    launcher_.flush();
    if (may_hold && usable_) launcher_.holder_ = this;
  }

  void end() override {
    ++runs_;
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
    auto graph = std::make_unique<LaunchGraph>(launcher_.queue_, launcher_.capture_stream(), list);
    return graphs_.emplace_back(std::move(fixed), std::move(graph)).second.get();
  }

  Launcher& launcher_;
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
  const ScopeExit even_if_one_fails([this] { held_.clear(); });
  for (const LaunchList::Item& item : held_.items())
    item.launchable->enqueue(*item.launch, held_.words(item), queue_.stream);
}

void Launcher::flush_quietly() noexcept {
  try {
    flush();
  } catch (const Error&) {
    return;
  }
}

std::unique_ptr<GraphCache> Launcher::make_graph_cache(size_t launches) {
  return launches < kMinGraphLaunches ? nullptr : std::make_unique<Graphs>(*this);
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
