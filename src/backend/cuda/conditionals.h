// Loops whose condition a GPU tests itself: the conditional nodes of CUDA graphs, from CUDA 12.4
// on.
#pragma once

#include <vector>

#include "backend/cuda/driver.h"

namespace vj {

bool has_conditional_nodes(const Driver& driver);

// Of a stream that is being captured: its graph, and the nodes that the next would depend on.
struct Captured {
  CUgraph graph = nullptr;
  const CUgraphNode* last = nullptr;
  size_t count = 0;
};

Captured captured_on(const Driver& driver, CUstream stream);

// The loops that are open while a graph is captured. Each body is captured on a stream of its own.
class OpenLoops : NonCopyable {
 public:
  // The first of the `streams` is being captured. More are made as they are needed.
  OpenLoops(const Queue& queue, std::vector<CUstream>& streams)
      : queue_(queue), streams_(streams) {}
  ~OpenLoops();

  CUstream stream() const { return streams_[depth_]; }

  // A loop first gets a handle, then a kernel that sets its condition, and then its body.
  int64_t new_handle();
  void enter();
  int64_t handle() const { return handles_.back(); }
  void leave();

 private:
  const Queue& queue_;
  std::vector<CUstream>& streams_;
  std::vector<int64_t> handles_;
  size_t depth_ = 0;
};

}  // namespace vj
