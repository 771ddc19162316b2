// Evaluation, and the movement of values between the host and devices.
#pragma once

#include <span>

#include "graph/graph.h"

namespace vj {

class Backend;
class LaunchHook;

// Set by the host, as it needs ops. It sees each graph that flags.check_nan may apply to before
// that is evaluated, and may throw. What it evaluates itself is not shown to it.
inline void (*nan_checker)(const Snapshot& snapshot) = nullptr;

// Set while a profile runs. What it returns lives for one evaluation, from before it is planned.
inline std::unique_ptr<LaunchHook> (*make_launch_hook)(const Snapshot&, Backend&) = nullptr;

inline bool needs_kernels(const Expr& node) { return !node->evaluated() && node->size() > 0; }

inline std::vector<Expr> needing_kernels(std::span<const Expr> nodes) {
  std::vector<Expr> found;
  std::ranges::copy_if(nodes, std::back_inserter(found), needs_kernels);
  return found;
}

// Whether its evaluation would be profiled or checked for NaNs.
bool is_watched(const Snapshot& snapshot);

// Queues the kernels that give `roots` their values. Does not wait for them.
void evaluate(std::span<const Expr> roots);

inline void evaluate(const Expr& root) { evaluate({&root, 1}); }

// Evaluates a new node at once if laziness is off, or its pending graph has grown too deep or old.
// Evaluates other results if they keep too much memory alive: see runtime/retention.h.
void evaluate_if_due(const Expr& node);

// Evaluates `node`, and throws the fault of any kernel that its value derives from.
void evaluate_checked(const Expr& node);

// A copy of a row-major array in host memory.
Expr upload(DType dtype, Shape shape, Device device, const void* elements);

inline Extent extent_of(const Node& node) { return extent_of(node.shape, node.value.layout); }

// Copies an evaluated node's extent to the host.
void download(const Node& node, void* elements);

// Evaluates an array of one element, and reads that. It throws no fault.
template <class T>
T read_scalar(const Expr& x) {
  T value{};
  evaluate(x);
  download(*x, &value);
  return value;
}

}  // namespace vj
