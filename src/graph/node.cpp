#include "graph/node.h"

#include <algorithm>
#include <array>

#include "base/flags.h"
#include "base/host.h"
#include "graph/memo.h"
#include "graph/origin.h"
#include "graph/retained.h"

namespace vj {
namespace {

constexpr size_t kMaxSpareNodes = 32768;  // a training step of a deep model
constexpr size_t kNodesAhead = 4;
std::array<void*, kMaxSpareNodes> spare_nodes;
size_t spare_count = 0;

uint64_t last_id = 0;

void link(Edge& edge) {
  Node& input = *edge.input;
  edge.next = std::exchange(input.users, &edge);
  edge.link = &input.users;
  if (edge.next != nullptr) edge.next->link = &edge.next;
  if (input.tracked()) ++edge.user->tracked_inputs;
  edge.user->gradient_below = std::max(edge.user->gradient_below, input.last_gradient());
}

void unlink(Edge& edge) {
  if (!edge.differentiable()) return;
  *edge.link = edge.next;
  if (edge.next != nullptr) edge.next->link = edge.link;
  edge.link = nullptr;
}

}  // namespace

void* Node::operator new(size_t bytes) {
  if (spare_count == 0) return ::operator new(bytes);
  // Spare nodes lie scattered, and those of a large graph have left the cache.
  if (spare_count > kNodesAhead) {
    const char* later = static_cast<const char*>(spare_nodes[spare_count - 1 - kNodesAhead]);
    for (size_t at = 0; at < sizeof(Node); at += kCacheLine) __builtin_prefetch(later + at, 1);
  }
  return spare_nodes[--spare_count];
}

void Node::operator delete(void* memory) noexcept {
  if (spare_count == kMaxSpareNodes) return ::operator delete(memory);
  spare_nodes[spare_count++] = memory;
}

// Flattened, since this is most of what an op costs the host.
[[gnu::flatten]] Expr make_node(NodeSpec&& spec, std::span<const Expr> inputs) {
  const Device device = inputs.front()->device;
  for (const Expr& input : inputs) {
    if (input->device != device) check_same_device(spec.op->name, device, input->device);
  }
  return make_node(std::move(spec), inputs, device);
}

[[gnu::flatten]] Expr make_node(NodeSpec&& spec, std::span<const Expr> inputs, Device device) {
  if (inputs.empty() || spec.shape != inputs.front()->shape) check_shape(spec.op->name, spec.shape);
  const bool differentiable =
      spec.op->gradient != nullptr && is_inexact(spec.dtype) && grad_enabled;
  Expr made = make_unchecked(std::move(spec), inputs, device, differentiable);
  if (records_origins()) [[unlikely]] {
    made->origin = current_origin();
    has_made_checked_nodes |= made->is_checked = flags.check_nan;
  }
  return made;
}

[[gnu::flatten]] Expr make_unchecked(NodeSpec&& spec, std::span<const Expr> inputs, Device device,
                                     bool differentiable) {
  const Kind kind = spec.op->kind;
  const size_t arguments = inputs.size() - (kind == Kind::Composite ? 1 : spec.saved);
  Expr made(new Node(std::move(spec), device));
  Node& node = *made;
  ++stats.live_nodes;
  node.id = ++last_id;
  node.is_gradient = in_backward;
  node.epoch = current_epoch;
  node.inputs.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Node& input = *inputs[i];
    if (!input.evaluated()) {
      node.depth = std::max(node.depth, input.depth + 1);
      node.epochs = std::max(node.epochs, input.epochs + (input.epoch == node.epoch ? 0 : 1));
    }
    if (input.side_updates && !node.is_gradient) [[unlikely]]
      inherit(node.side_updates, input.side_updates);
    Edge& edge = node.inputs.emplace_back(inputs[i], &node);
    if ((differentiable && i < arguments && is_inexact(input.dtype)) || kind == Kind::Result)
      link(edge);
  }
  return made;
}

Dims axes_of(const NodeSpec& node) {
  if (node.op->kind == Kind::Scan) return {node.attributes.as<ScanAttributes>().axis};
  return node.attributes.as<ReduceAttributes>().axes;
}

Layout view_map(const NodeSpec& view) {
  if (view.op->kind == Kind::Composite || view.attributes.empty())
    return {0, row_major_strides(view.shape)};
  auto [offset, strides] = view.attributes.as<ViewAttributes>();
  return {offset, std::move(strides)};
}

Layout slice_map(const Shape& shape, std::span<const Range> slice) {
  Layout map{0, row_major_strides(shape)};
  for (size_t d = 0; d < shape.size(); ++d) {
    map.offset += slice[d].start * map.strides[d];
    map.strides[d] *= slice[d].step;
  }
  return map;
}

// From the packed words, so that the cost is not that of all the inputs.
Box slice_of(const NodeSpec& insert, size_t input) {
  ensure(insert.attributes.holds<InsertAttributes>(), "an Insert's attributes");
  const size_t rank = insert.shape.size();
  const int64_t* word = insert.attributes.words().data() + 1 + input * rank * 3;
  Box slice;
  for (size_t d = 0; d < rank; ++d, word += 3) slice.push_back({word[0], word[1], word[2]});
  return slice;
}

Expr make_result(const Expr& owner, int64_t index, DType dtype, Shape shape) {
  static constexpr Op kResult{"result", Kind::Result};
  return make_node({&kResult, dtype, std::move(shape), ResultAttributes{index}}, {owner});
}

Expr make_data(DType dtype, Shape shape, Device device, Array value) {
  static constexpr Op kData{"data", Kind::Data};
  Expr node = make_node({&kData, dtype, std::move(shape)}, {}, device);
  node->value = std::move(value);
  return node;
}

void drop_inputs(Node& node, size_t first) {
  // Freeing a shared buffer runs its owner's code, so the node is made consistent before that.
  SmallVector<Expr, 4> dropped;
  while (node.inputs.size() > first) {
    unlink(node.inputs.back());
    dropped.push_back(std::move(node.inputs.back().input));
    node.inputs.pop_back();
  }
}

void unlink_inputs(Node& node) {
  for (Edge& edge : node.inputs) unlink(edge);
}

uint64_t last_node_id() { return last_id; }

uint64_t next_visit() {
  static uint64_t last = 0;
  return ++last;
}

// A node leaves its inputs' lists of users as soon as it is doomed: freeing a shared buffer runs
// its owner's code, which may walk those lists.
[[gnu::noinline]] void destroy(Node* node) noexcept {
  Node* doomed = nullptr;
  const auto doom = [&](Node* unused) {
    if (unused->op->memoised) forget_memoised(*unused);
    if (unused->retained_since != 0) forget_retained(*unused);
    for (Edge& edge : unused->inputs) unlink(edge);
    unused->next_doomed = std::exchange(doomed, unused);
    --stats.live_nodes;
  };
  doom(node);
  while (doomed != nullptr) {
    Node* next = std::exchange(doomed, doomed->next_doomed);
    for (Edge& edge : next->inputs) {
      if (Node* input = edge.input.release(); --input->references == 0) doom(input);
    }
    delete next;
  }
}

}  // namespace vj
