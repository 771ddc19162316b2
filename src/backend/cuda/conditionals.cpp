#include "backend/cuda/conditionals.h"

namespace vj {

Captured captured_on(const Driver& driver, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  Captured found;
#if CUDA_VERSION >= 13000
  const CUgraphEdgeData* edges = nullptr;
  const CUresult result = driver.cuStreamGetCaptureInfo(stream, &status, nullptr, &found.graph,
                                                        &found.last, &edges, &found.count);
#else
  const CUresult result = driver.cuStreamGetCaptureInfo(stream, &status, nullptr, &found.graph,
                                                        &found.last, &found.count);
#endif
  driver.check(result, "capturing a graph");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    fail(ErrorKind::Device, "cuda: the capture of a graph has ended early");
  return found;
}

OpenLoops::~OpenLoops() {
  for (CUgraph body = nullptr; depth_ > 0; --depth_)
    queue_.driver.cuStreamEndCapture(stream(), &body);
}

void OpenLoops::leave() {
  CUgraph body = nullptr;
  handles_.pop_back();
  queue_.driver.check(queue_.driver.cuStreamEndCapture(streams_[depth_--], &body),
                      "capturing a loop");
}

#if CUDA_VERSION >= 12040

namespace {

// An older driver lacks these.
struct ConditionalCalls {
  const Library& library;
  VJ_DRIVER_CALL(cuGraphConditionalHandleCreate);
  VJ_DRIVER_CALL(cuGraphAddNode_v2);
  VJ_DRIVER_CALL(cuStreamUpdateCaptureDependencies_v2);
  VJ_DRIVER_CALL(cuStreamBeginCaptureToGraph);
};

const ConditionalCalls& conditional_calls(const Driver& driver) {
  static const ConditionalCalls kCalls{driver.library};
  return kCalls;
}

}  // namespace

bool has_conditional_nodes(const Driver& driver) {
  int version = 0;
  return driver.cuDriverGetVersion(&version) == CUDA_SUCCESS && version >= 12040;
}

int64_t OpenLoops::new_handle() {
  const Driver& driver = queue_.driver;
  CUgraphConditionalHandle handle = 0;
  driver.check(conditional_calls(driver).cuGraphConditionalHandleCreate(
                   &handle, captured_on(driver, stream()).graph, queue_.context, 0, 0),
               "making a loop's condition");
  return handles_.emplace_back(static_cast<int64_t>(handle));
}

void OpenLoops::enter() {
  const Driver& driver = queue_.driver;
  const ConditionalCalls& calls = conditional_calls(driver);
  const auto [graph, last, count] = captured_on(driver, stream());
  CUgraphNodeParams loop{};
  loop.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  loop.conditional = {.handle = static_cast<CUgraphConditionalHandle>(handle()),
                      .type = CU_GRAPH_COND_TYPE_WHILE,
                      .size = 1,
                      .ctx = queue_.context};
  CUgraphNode node = nullptr;
  driver.check(calls.cuGraphAddNode_v2(&node, graph, last, nullptr, count, &loop), "adding a loop");
  driver.check(calls.cuStreamUpdateCaptureDependencies_v2(stream(), &node, nullptr, 1,
                                                          CU_STREAM_SET_CAPTURE_DEPENDENCIES),
               "adding a loop");
  if (depth_ + 1 == streams_.size()) streams_.push_back(new_stream(driver));
  driver.check(
      calls.cuStreamBeginCaptureToGraph(streams_[depth_ + 1], loop.conditional.phGraph_out[0],
                                        nullptr, nullptr, 0, CU_STREAM_CAPTURE_MODE_RELAXED),
      "capturing a loop");
  ++depth_;
}

#else

bool has_conditional_nodes(const Driver& /*driver*/) { return false; }
int64_t OpenLoops::new_handle() { return 0; }
void OpenLoops::enter() { ensure(false, "the host to test each condition"); }

#endif

}  // namespace vj
