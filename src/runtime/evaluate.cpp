#include "runtime/evaluate.h"

#include <algorithm>

#include "base/flags.h"
#include "graph/history.h"
#include "graph/origin.h"
#include "graph/retained.h"
#include "runtime/collectives.h"
#include "runtime/node_frame.h"
#include "runtime/plan_cache.h"
#include "runtime/retention.h"

namespace vj {
namespace {

constexpr int kMaxPendingDepth = 10000;
// A total that is added to at each step and never read pins every step's inputs until then.
constexpr int kMaxPendingEpochs = 16;

using Roots = SmallVector<Expr, 8>;

thread_local bool is_checking_nans = false;

bool is_profiling() { return make_launch_hook != nullptr; }

void transfer(Node& node) {
  const Expr source = node.inputs.front().input;
  const Extent extent = extent_of(*source);
  const int64_t bytes = extent.count * size_of(node.dtype);
  backend_for(source->device).faults().await(source->value.buffer->faults);
  const std::shared_ptr<Buffer> staging = backend_for({}).allocate(bytes);
  download(*source, staging->data);
  Array array{staging, {source->value.layout.offset - extent.first, source->value.layout.strides}};
  if (node.device.is_cuda()) {
    array.buffer = backend_for(node.device).allocate(bytes);
    backend_for(node.device).upload(array.buffer->data, staging->data, bytes);
  }
  array.buffer->faults = source->value.buffer->faults;
  commit(node, std::move(array));
}

void launch(Snapshot& snapshot, Backend& backend, LaunchHook* hook) {
  const std::shared_ptr<Executable> executable = find_executable(snapshot, backend);
  ++current_epoch;
  // Compiling gives up the host's lock, and another thread may then evaluate part of this graph.
  // That only adds values, which the plan ignores.
  snapshot.renumber_nodes(executable->provenance());
  NodeFrame frame(executable->plan(), snapshot.nodes());
  executable->run(frame, hook);
}

bool has_nans_checked(const Snapshot& snapshot) {
  return flags.check_nan || std::ranges::any_of(snapshot.nodes(), [](const Expr& node) {
           return node->is_checked && !node->evaluated();
         });
}

// Kept apart from the usual path, which must stay short.
[[gnu::noinline]] void launch_watched(const Roots& roots, Snapshot& snapshot, Backend& backend) {
  if (!is_checking_nans && nan_checker != nullptr && has_nans_checked(snapshot)) {
    const ScopedMode checking(is_checking_nans, true);
    nan_checker(snapshot);
    snapshot = Snapshot(roots);
  }
  const auto hook = is_profiling() ? make_launch_hook(snapshot, backend) : nullptr;
  launch(snapshot, backend, hook.get());
}

// Takes one step towards the values of `roots`, which are on one device. Returns the nodes that
// must be evaluated first, or none if it is done.
Roots advance(const Roots& roots) {
  Snapshot snapshot(roots);
  Roots sources;
  for (const Expr& node : snapshot.transfers()) {
    if (node->evaluated()) continue;
    if (node->kind() == Kind::Data)
      fail(ErrorKind::Jit,
           "this Var was made while jit or a transform recorded a function, and has no value");
    if (node->kind() == Kind::Collective) {
      snapshot = Snapshot({});  // which would pin all that is computed meanwhile
      run_collectives(roots);
      return roots;
    }
    const Expr source = node->inputs.front().input;
    source->evaluated() ? transfer(*node) : sources.push_back(source);
  }
  if (!snapshot.transfers().empty()) return sources.empty() ? roots : sources;

  Backend& backend = backend_for(roots.front()->device);
  const bool may_be_watched = is_profiling() || flags.check_nan || has_made_checked_nodes;
  may_be_watched ? launch_watched(roots, snapshot, backend) : launch(snapshot, backend, nullptr);
  return {};
}

}  // namespace

bool is_watched(const Snapshot& snapshot) { return is_profiling() || has_nans_checked(snapshot); }

void evaluate(std::span<const Expr> roots) {
  if (!traced_by.empty()) {
    fail(ErrorKind::Jit,
         "{}: a Var cannot be read inside the function, whose Python runs only once. Return it and "
         "read it outside; to branch on a value, use vj.where or vj.cond",
         traced_by);
  }
  if (is_recording) {
    fail(ErrorKind::Jit,
         "jit: a Var cannot be read inside the function, whose Python is not run again. Return it "
         "and read it outside; to branch on a value, use vj.where");
  }
  SmallVector<Roots, 2> stack;
  stack.emplace_back(roots.begin(), roots.end());
  for (const Expr& root : roots) {
    if (root->evaluated() || root->size() > 0) continue;
    // Its inputs stay pending, so its history stays too.
    root->value = {backend_for(root->device).allocate(0), {0, row_major_strides(root->shape)}};
  }
  while (!stack.empty()) {
    Roots batch;
    for (const Expr& root : stack.back()) {
      if (!needs_kernels(root)) continue;
      root->requested = true;
      if (batch.empty() || root->device == batch.front()->device) batch.push_back(root);
    }
    if (batch.empty()) {
      stack.pop_back();
    } else if (Roots first = advance(batch); !first.empty()) {
      stack.push_back(std::move(first));
    }
  }
}

void evaluate_if_due(const Expr& node) {
  // check_nan must see a library function whole, since its steps may make NaNs that it then masks.
  const bool is_in_call =
      node->is_checked && node->origin != nullptr && !node->origin->line.call.empty();
  const bool due = (!flags.lazy && !is_in_call) || node->depth >= kMaxPendingDepth ||
                   node->epochs >= kMaxPendingEpochs;
  if (due && !is_recording) evaluate(node);
  if (retained_arrays_pile_up && !is_in_call && !is_recording) release_retained();
}

void evaluate_checked(const Expr& node) {
  evaluate(node);
  backend_for(node->device).faults().test(node->value.buffer->faults);
}

Expr upload(DType dtype, Shape shape, Device device, const void* elements) {
  check_shape("asarray", shape);
  Backend& backend = backend_for(device);
  const int64_t bytes = element_count(shape) * size_of(dtype);
  Array array{backend.allocate(bytes), {0, row_major_strides(shape)}};
  if (bytes > 0) backend.upload(array.buffer->data, elements, bytes);
  return make_data(dtype, std::move(shape), device, std::move(array));
}

void download(const Node& node, void* elements) {
  const Extent extent = extent_of(node);
  const int bytes = size_of(node.dtype);
  if (extent.count == 0) return;
  backend_for(node.device)
      .download(elements, node.value.buffer->data + extent.first * bytes, extent.count * bytes);
}

}  // namespace vj
