// The lazy graph. What a node means never changes; it may gain a value and lose its inputs.
// Everything here runs under the host's lock (base/host.h), so counts are plain integers.
#pragma once

#include <memory>
#include <span>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "graph/id_set.h"
#include "graph/op.h"
#include "graph/side_updates.h"

namespace vj {

struct Identity;
struct Node;
struct Origin;

// A counted reference to a node. Releasing the last one is iterative, however deep the graph.
class Expr {
 public:
  Expr() = default;
  explicit Expr(Node* node);
  Expr(const Expr& other) : Expr(other.node_) {}
  Expr(Expr&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  Expr& operator=(Expr other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~Expr();

  Node* get() const { return node_; }
  Node* operator->() const { return node_; }
  Node& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }

  // Hands the reference to the caller.
  Node* release() { return std::exchange(node_, nullptr); }

 private:
  Node* node_ = nullptr;
};

// One use of a node. A node's differentiable uses form a list, for history to be tracked forwards.
// The Results of a node are always in its list, so that a Call can compute them all at once.
struct Edge {
  Edge(Expr from, Node* to) : input(std::move(from)), user(to) {}

  Expr input;
  Node* user;
  Edge* next = nullptr;
  Edge** link = nullptr;  // the pointer to this edge in that list; null if no gradient flows here

  bool differentiable() const { return link != nullptr; }
};

// The meaning of a node, apart from its inputs.
struct NodeSpec {
  const Op* op;
  DType dtype;
  Shape shape;
  Attributes attributes = {};
  int saved = 0;  // how many of the last inputs are only there for the gradient rule to read

  int64_t size() const { return element_count(shape); }
  int64_t bytes() const { return size() * size_of(dtype); }

  // Whether each position holds the element at the same position of its last input.
  bool keeps_positions() const {
    return op->kind == Kind::Composite || (op->kind == Kind::View && attributes.empty());
  }
};

// Those that a Reduce or Scan runs along.
Dims axes_of(const NodeSpec& node);

// The map from a View or Composite's positions to its input's, or from an Iota's to its elements.
Layout view_map(const NodeSpec& view);

// The slice that is all of an array.
inline Box whole_of(const Shape& shape) {
  return map_to_vector(shape, [](int64_t size) { return Range{0, 1, size}; });
}

// That from the positions of a slice to those of an array of `shape`.
Layout slice_map(const Shape& shape, std::span<const Range> slice);

// Where an Insert puts one of its inputs.
Box slice_of(const NodeSpec& insert, size_t input);

// What became of the marked Vars that held a node, or its freed history. The greatest counts.
enum class Marked : uint8_t { Never, ByLostVar, ByKeptVar };

// What an op sets once it has made a node. Every copy keeps it.
struct NodeDetails {
  uint64_t bits = 0;  // of a Constant
  std::shared_ptr<const Fault> fault;
  const Origin* origin = nullptr;  // see graph/origin.h
  bool is_operand = false;         // a call's own view, which only that call may lay out
  bool is_result = false;          // handed to the host, or by a gradient rule to the next
  bool is_checked = false;         // made under flags.check_nan
  bool is_recomputed = false;      // for a checkpoint's gradient, so it never keeps its value
};

struct Node : NodeSpec, NodeDetails {
  Node(NodeSpec&& spec, Device where) : NodeSpec(std::move(spec)), device(where) {}

  // From a list of freed nodes, since most live for only a few microseconds.
  static void* operator new(size_t bytes);
  static void operator delete(void* memory) noexcept;

  bool requested = false;    // as a root of some evaluation
  bool is_gradient = false;  // made by a gradient rule
  Marked marked = Marked::Never;
  Device device;
  uint64_t id = 0;  // rises with the time of creation, so inputs have smaller ids than users
  std::shared_ptr<const void> attachment;  // for the op's gradient rule, which knows its type
  SmallVector<Edge, 3> inputs;             // never grows once they are linked
  Array value;
  std::shared_ptr<Identity> identity;  // see graph/memo.h
  SideUpdates side_updates;

  int references = 0;
  int holders = 0;              // Vars that hold this node
  int depth = 0;                // of the pending graph below, when the node was made
  uint64_t epoch = 0;           // in which it was made
  int epochs = 0;               // that the pending graph below spanned then, along one path
  int computed = 0;             // times, up to 2, by some kernel, whether or not it was stored
  uint64_t retained_since = 0;  // see graph/retained.h

  // See graph/history.h.
  Edge* users = nullptr;
  int marks = 0;
  int tracked_inputs = 0;
  bool lost_user = false;
  bool lost_by_update = false;
  bool is_moved = false;
  bool stops_gradient = false;  // even for the nodes that were made from it earlier
  uint64_t gradient_below = 0;  // the newest last_gradient() of its differentiable inputs
  IdSet lost;

  // For whichever traversal drew `visit` from next_visit().
  uint64_t visit = 0;
  int slot = 0;
  Node* next_doomed = nullptr;  // while it waits to be destroyed

  Kind kind() const { return op->kind; }
  bool is_view() const { return kind() == Kind::View || kind() == Kind::Composite; }
  size_t rank() const { return shape.size(); }
  bool evaluated() const { return value.buffer != nullptr; }
  bool tracked() const { return marks > 0 || tracked_inputs > 0; }
  const char* first_element() const {
    return value.buffer->data + value.layout.offset * size_of(dtype);
  }
  // Those that its value is computed from.
  std::span<const Edge> value_inputs() const {
    const std::span<const Edge> all(inputs);
    return kind() == Kind::Composite ? all.last(1) : all;
  }
  // The id of the newest node of a gradient that it derives from, or 0.
  uint64_t last_gradient() const { return is_gradient ? id : gradient_below; }
};

// The node lives on its inputs' device, which must be one and the same.
Expr make_node(NodeSpec&& spec, std::span<const Expr> inputs);
Expr make_node(NodeSpec&& spec, std::span<const Expr> inputs, Device device);

inline Expr make_node(NodeSpec&& spec, std::initializer_list<Expr> inputs) {
  return make_node(std::move(spec), std::span(inputs));
}

inline Expr make_node(NodeSpec&& spec, std::initializer_list<Expr> inputs, Device device) {
  return make_node(std::move(spec), std::span(inputs), device);
}

// Output `index` of a node whose op is `multi_output`.
Expr make_result(const Expr& owner, int64_t index, DType dtype, Shape shape);

Expr make_data(DType dtype, Shape shape, Device device, Array value);

// For a spec and inputs like those that make_node has accepted before.
Expr make_unchecked(NodeSpec&& spec, std::span<const Expr> inputs, Device device,
                    bool differentiable);

// Likewise for a copy of a node.
inline Expr make_copy(const NodeSpec& spec, const NodeDetails& details,
                      std::span<const Expr> inputs, Device device, bool differentiable = false) {
  Expr copy = make_unchecked(NodeSpec(spec), inputs, device, differentiable);
  static_cast<NodeDetails&>(*copy) = details;
  return copy;
}

uint64_t last_node_id();

inline bool has_made_checked_nodes = false;

// Drops the inputs from `first` on.
void drop_inputs(Node& node, size_t first = 0);

// Keeps the inputs, but lets no gradient flow to them. See `cut_history` in graph/history.h.
void unlink_inputs(Node& node);

uint64_t next_visit();

// An epoch ends whenever this thread launches kernels.
inline thread_local uint64_t current_epoch = 0;

void destroy(Node* node) noexcept;

inline Expr::Expr(Node* node) : node_(node) {
  if (node_ != nullptr) ++node_->references;
}

[[gnu::always_inline]] inline Expr::~Expr() {
  if (node_ != nullptr && --node_->references == 0) destroy(node_);
}

}  // namespace vj
