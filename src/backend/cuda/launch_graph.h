// A list of launches as a CUDA graph.
//
// It is captured from the calls that would launch them, so each node has the attributes and the
// order of a plain launch, and library calls need no special care.
#pragma once

#include "backend/cuda/launcher.h"

namespace vj {

class LaunchGraph {
 public:
  // The arguments that cannot be patched. A graph serves the lists that agree in these.
  static std::vector<int64_t> fixed_words(const LaunchList& list);

  // Runs nothing. `stream` must be idle, and the queue's context current, as for launch().
  LaunchGraph(const Queue& queue, CUstream stream, const LaunchList& list);
  LaunchGraph(const LaunchGraph&) = delete;
  LaunchGraph& operator=(const LaunchGraph&) = delete;
  ~LaunchGraph() { release(); }

  // Patches the nodes whose arguments differ from the last launch's.
  void launch(const LaunchList& list);

 private:
  struct KernelNode {
    size_t item;
    CUgraphNode handle;
    CUDA_KERNEL_NODE_PARAMS parameters;
  };

  void capture(CUstream stream, const LaunchList& list);
  CUgraphNode last_captured(CUstream stream) const;
  void release() noexcept;

  const Queue& queue_;
  CUgraph graph_ = nullptr;  // patching names its nodes, so it lives as long as the executable
  CUgraphExec executable_ = nullptr;
  std::vector<KernelNode> patchable_;
  std::vector<int64_t> words_;  // that the executable has now
};

}  // namespace vj
