#include "schedule/trace.h"

#include <algorithm>
#include <map>

namespace vj {
namespace {

using Code = Value::Code;

constexpr size_t kMaxAxes = 16;  // past this, views are resolved by division

class Tracer {
 public:
  Tracer(const Graph& graph, const Roles& roles, const Axes& axes, std::span<const Dims> strides)
      : graph_(graph), roles_(roles), strides_(strides) {
    kernel_.axes = axes;
  }

  void define(int member) {
    const GraphNode& node = graph_[member];
    const bool full = node.size() == element_count(sizes_of(kernel_.axes));
    const Address position = row_major_address(kernel_.axes, full);
    const int value = compute(member, position);
    members_[member] = value;
    if (roles_[member].stored) kernel_.stores.push_back({member, value, full, position});
  }

  const std::optional<Split>& wanted_split() const { return split_; }

  Kernel finish() && {
    std::vector<int>& nodes = kernel_.nodes;
    std::sort(nodes.begin(), nodes.end());
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
    return std::move(kernel_);
  }

 private:
  int add(Value value) {
    for (const Indirection& term : value.address.indirections) value.inputs.push_back(term.value);
    const auto [at, is_new] = numbers_.try_emplace(value, kernel_.values.size());
    if (is_new) kernel_.values.push_back(std::move(value));
    return at->second;
  }

  Address through(const Address& position, const Shape& shape, const Layout& layout) {
    Composed composed = compose(position, kernel_.axes, shape, layout);
    if (composed.address) return std::move(*composed.address);
    if (!split_ && kernel_.axes.size() < kMaxAxes) split_ = composed.remedy;

    const int whole = add({Code::Position, DType::Int64, -1, {}, position});
    Address address{layout.offset, Dims(kernel_.axes.size(), 0)};
    int64_t divisor = element_count(shape);
    for (const Run& run : coalesce(shape, layout.strides)) {
      divisor /= run.size;
      if (run.stride == 0) continue;
      const int digit = add({Code::Digit, DType::Int64, -1, {whole}, {}, divisor, run.size});
      address.indirections.push_back({digit, run.size, run.stride});
    }
    return address;
  }

  int use(int n, const Address& position) {
    if (const auto member = members_.find(n); member != members_.end()) return member->second;
    const GraphNode& node = graph_[n];
    if (roles_[n].anchor) {
      return add({Code::Load,
                  node.dtype,
                  n,
                  {},
                  strides_.empty() ? position : through(position, node.shape, {0, strides_[n]})});
    }
    std::pair key(n, position);
    if (const auto known = inlined_.find(key); known != inlined_.end()) return known->second;
    return inlined_[std::move(key)] = compute(n, position);
  }

  int use_broadcast(int input, const GraphNode& user, const Address& position) {
    const Dims strides = broadcast_strides(graph_[input].shape, user.shape);
    return use(input, through(position, user.shape, {0, strides}));
  }

  int gather(const GraphNode& node, const Address& position) {
    const Shape& source = graph_[node.inputs[0]].shape;
    const int64_t axis = node.params[0];
    Dims coordinate(source.size(), 0);
    coordinate[axis] = 1;
    const int index = use(node.inputs[1], through(position, node.shape, {0, coordinate}));

    Dims strides = row_major_strides(source);
    const int64_t step = std::exchange(strides[axis], 0);
    Address address = through(position, node.shape, {0, strides});
    const int clamped = add({Code::Clamp, DType::Int64, -1, {index}, {}, 0, source[axis]});
    address.indirections.push_back({clamped, source[axis], step});
    return use(node.inputs[0], address);
  }

  int compute(int n, const Address& position) {
    const GraphNode& node = graph_[n];
    kernel_.nodes.push_back(n);
    switch (node.kind()) {
      case Kind::Constant:
        return add({Code::Constant, node.dtype, n});
      case Kind::Iota:
        return add({Code::Position, node.dtype, -1, {}, position});
      case Kind::View:
      case Kind::Composite:
        return use(node.inputs[0], through(position, node.shape, view_map(node)));
      case Kind::Gather:
        return gather(node, position);
      case Kind::Reduce:
      case Kind::Scan: {
        const int input = use(node.inputs[0], row_major_address(kernel_.axes, true));
        return add({node.kind() == Kind::Scan ? Code::Scan : Code::Reduce, node.dtype, n, {input}});
      }
      default: {
        Value value{node.kind() == Kind::Check ? Code::Check : Code::Apply, node.dtype, n};
        for (const int input : node.inputs) {
          value.inputs.push_back(use_broadcast(input, node, position));
        }
        return add(std::move(value));
      }
    }
  }

  const Graph& graph_;
  const Roles& roles_;
  std::span<const Dims> strides_;
  Kernel kernel_;
  std::map<Value, int> numbers_;
  std::map<std::pair<int, Address>, int> inlined_;
  std::map<int, int> members_;
  std::optional<Split> split_;
};

}  // namespace

Axes space_of(const Graph& graph, int anchor) {
  const GraphNode& node = graph[anchor];
  if (node.kind() != Kind::Reduce && node.kind() != Kind::Scan) return {{node.size()}};
  const auto first = node.params.begin();
  const auto last = node.kind() == Kind::Scan ? first + 1 : node.params.end();
  const Shape& shape = graph[node.inputs[0]].shape;
  Axes axes;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (shape[d] == 1) continue;
    const bool tile = std::find(first, last, d) != last;
    if (axes.empty() || axes.back().tile != tile) axes.push_back({1, tile});
    axes.back().size *= shape[d];
  }
  ensure(tile_length(axes) > 1, "a reduction or scan over more than one element");
  return axes;
}

Kernel trace(const Graph& graph, const Roles& roles, std::span<const int> members, Axes space,
             std::span<const Dims> strides) {
  while (true) {
    Tracer tracer(graph, roles, space, strides);
    for (const int member : members) tracer.define(member);
    const std::optional<Split> split = tracer.wanted_split();
    if (!split) return std::move(tracer).finish();
    const auto at = space.begin() + static_cast<std::ptrdiff_t>(split->axis);
    at->size /= split->inner;
    space.insert(at + 1, {split->inner, at->tile});
  }
}

}  // namespace vj
