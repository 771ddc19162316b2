#include "backend/cuda/launch_graph.h"

#include <algorithm>

namespace vj {

std::vector<int64_t> LaunchGraph::fixed_words(const LaunchList& list) {
  std::vector<int64_t> fixed;
  for (const LaunchList::Item& item : list.items()) {
    if (item.launchable->is_patchable()) continue;
    const std::span<const int64_t> words = list.words(item);
    fixed.insert(fixed.end(), words.begin(), words.end());
  }
  return fixed;
}

LaunchGraph::LaunchGraph(const Queue& queue, CUstream stream, const LaunchList& list)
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

void LaunchGraph::capture(CUstream stream, const LaunchList& list) {
  const Driver& driver = queue_.driver;
  // Relaxed, so that neither cuBLASLt's own calls nor those of other threads are refused meanwhile.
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
CUgraphNode LaunchGraph::last_captured(CUstream stream) const {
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

void LaunchGraph::launch(const LaunchList& list) {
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

// The driver lets a launch that is under way finish.
void LaunchGraph::release() noexcept {
  const InContext context(queue_);
  if (executable_ != nullptr) queue_.driver.cuGraphExecDestroy(executable_);
  if (graph_ != nullptr) queue_.driver.cuGraphDestroy(graph_);
}

}  // namespace vj
