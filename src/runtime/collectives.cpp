#include "runtime/collectives.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "backend/backend.h"
#include "base/flags.h"
#include "graph/history.h"
#include "graph/reachable.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

// A queued collective pins its inputs, and another process may be waiting for it.
constexpr size_t kMaxQueued = 1024;
constexpr uint64_t kMaxQueuedEpochs = 16;
// Inputs this near to values share no work worth waiting for: a cast and a few views.
constexpr int kShallowDepth = 4;

// Never destroyed: nodes may need the host's lock.
auto& collective_queue = *new std::deque<Expr>;

std::mutex collective_mutex;  // held while one runs, which gives up the host's lock

void add_pending_inputs(const Node& node, std::vector<Expr>& found) {
  for (const Edge& edge : node.inputs) {
    if (!edge.input->evaluated()) found.push_back(edge.input);
  }
}

// Those of `candidates` that are pending, and do not depend on a pending collective.
std::vector<Expr> unblocked(std::vector<Expr> candidates) {
  const auto is_pending = [](const Edge& edge) { return !edge.user->evaluated(); };
  const std::vector<Node*> nodes = oldest_first(reachable(candidates, is_pending));
  const auto is_blocked = [](const Expr& node) { return !node->evaluated() && node->slot != 0; };
  for (Node* node : nodes) {
    if (node->evaluated()) continue;
    node->slot = node->kind() == Kind::Collective ||
                 std::ranges::any_of(node->value_inputs(), is_blocked, &Edge::input);
  }
  std::erase_if(candidates,
                [&](const Expr& node) { return node->evaluated() || is_blocked(node); });
  return candidates;
}

// What to evaluate for the first collective to run; nothing if it can.
std::vector<Expr> next_inputs(std::span<const Expr> roots) {
  std::vector<Expr> found;
  add_pending_inputs(*collective_queue.front(), found);
  if (found.empty()) return found;
  // A process that prints the last step's mean loss should not wait for all of this one's next
  // step.
  const auto is_deep = [](const Expr& node) { return node->depth > kShallowDepth; };
  const bool hurries = !is_deep(collective_queue.front());
  const auto last =
      hurries ? std::ranges::find_if(collective_queue, is_deep) : collective_queue.end();
  for (auto node = collective_queue.begin() + 1; node != last; ++node)
    add_pending_inputs(**node, found);
  if (last == collective_queue.end()) found.insert(found.end(), roots.begin(), roots.end());
  return unblocked(std::move(found));
}

std::vector<Expr> dense_inputs(const Node& node, const CollectiveSpec& spec) {
  const ScopedMode mode(grad_enabled, false);
  std::vector<Expr> parts;
  for (const Edge& edge : node.inputs) {
    const Expr& part = edge.input;
    if (part->size() == 0) continue;
    const bool is_dense = is_row_major(part->shape, part->value.layout.strides);
    parts.push_back(is_dense ? part : spec.densify(part));
  }
  evaluate(parts);
  return parts;
}

void run_collective(Node& node) {
  const auto& spec = *static_cast<const CollectiveSpec*>(node.attachment.get());
  const std::vector<Expr> parts = dense_inputs(node, spec);
  Backend& backend = backend_for(node.device);
  const std::shared_ptr<Buffer> result = backend.allocate(node.bytes());
  int64_t bytes = 0;
  for (const Expr& part : parts) {
    const int64_t length = part->size() * size_of(node.dtype);
    if (parts.size() > 1) backend.copy(result->data + bytes, part->first_element(), length);
    bytes += length;
    inherit(result->faults, part->value.buffer->faults);
  }
  world.announce(spec.description, !node.device.is_cuda());
  if (bytes > 0) {
    const DType unit =
        spec.pattern == Collective::Pattern::Sum ? part_type(node.dtype) : DType::UInt8;
    backend.collective({spec.pattern, unit, bytes / size_of(unit), spec.root,
                        parts.size() > 1 ? result->data : parts[0]->first_element(), result->data});
  }
  commit(node, {result, {0, row_major_strides(node.shape)}});
}

}  // namespace

void queue_collective(Expr node) { collective_queue.push_back(std::move(node)); }

void run_collectives(std::span<const Expr> roots) {
  while (!collective_queue.empty()) {
    if (const std::vector<Expr> inputs = next_inputs(roots); !inputs.empty()) {
      evaluate(inputs);
    } else if (const std::unique_lock turn(collective_mutex, std::try_to_lock); turn) {
      const Expr node = collective_queue.front();
      run_collective(*node);
      collective_queue.pop_front();
    } else {
      const Unlocked unlocked;
      const std::lock_guard wait(collective_mutex);
    }
  }
}

void run_collectives_if_due() {
  if (is_recording || collective_queue.empty()) return;
  if (collective_queue.size() >= kMaxQueued ||
      current_epoch >= collective_queue.front()->epoch + kMaxQueuedEpochs)
    run_collectives();
}

std::vector<Expr> collectives_for(std::span<const Expr> roots) {
  const std::vector<Expr> pending = needing_kernels(roots);
  std::vector<Expr> found;
  if (collective_queue.empty() || unblocked(pending).size() == pending.size()) return found;
  for (const Expr& node : collective_queue) add_pending_inputs(*node, found);
  return found;
}

}  // namespace vj
