#include "schedule/trace.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "schedule/space.h"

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
    const Place place = place_in(graph_, roles_, member, kernel_.axes).value();
    const Address position = row_major_address(kernel_.axes, place.result);
    const int value = members_[member] =
        place.along != 0 ? collect(member, place.along) : compute(member, position);
    if (!roles_[member].stored) return;
    kernel_.stores.push_back({member, value, place.result == every_axis(kernel_.axes), position});
  }

  void define_updates(int scatter) {
    const GraphNode& node = graph_[scatter];
    const Shape& picked = graph_[node.inputs[1]].shape;
    const Address position = row_major_address(kernel_.axes, every_axis(kernel_.axes));
    const int update = use(node.inputs[1], position);
    const int kept = use_broadcast(node.inputs[2], picked, position);
    const Address address = pick(node, node.shape, picked, position);
    kernel_.nodes.push_back(scatter);
    kernel_.stores.push_back(
        {scatter, update, true, address, add({Code::Place, DType::Int64, -1, {kept}, address})});
  }

  void define_input(int call) {
    const Address position = row_major_address(kernel_.axes, every_axis(kernel_.axes));
    const int value = use(graph_[call].inputs[0], position);
    kernel_.values.resize(value + 1);  // nothing that it needs comes after it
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

  int use_broadcast(int input, const Shape& shape, const Address& position) {
    const Dims strides = broadcast_strides(graph_[input].shape, shape);
    return use(input, through(position, shape, {0, strides}));
  }

  // The position in `array` that a Gather or Scatter pairs with `position` in `picked`.
  Address pick(const GraphNode& node, const Shape& array, const Shape& picked,
               const Address& position) {
    const Dims dense = row_major_strides(array), axes = node.attributes.as<GatherAttributes>().axes;
    Dims strides(picked.size(), 0);
    for (size_t d = 0; d < array.size(); ++d) {
      if (axes[d] != kIndexed) strides[axes[d]] = dense[d];
    }
    Address address = through(position, picked, {0, strides});
    auto index = node.inputs.end() - std::ranges::count(axes, kIndexed);
    for (size_t d = 0; d < array.size(); ++d) {
      if (axes[d] != kIndexed) continue;
      const int given = use_broadcast(*index++, picked, position);
      address.indirections.push_back(
          {add({Code::Clamp, DType::Int64, -1, {given}, {}, 0, array[d]}), array[d], dense[d]});
    }
    return address;
  }

  // The first node that does what `n` does, so that equal work on equal values is done once.
  int original(int n) {
    const GraphNode& node = graph_[n];
    return originals_.try_emplace({node.op, node.dtype, node.attributes}, n).first->second;
  }

  int collect(int n, AxisSet along) {
    const GraphNode& node = graph_[n];
    kernel_.nodes.push_back(n);
    const Axes& axes = kernel_.axes;
    if (node.op->state.bytes > 0) return scan_states(n, along);
    const int input = use(node.inputs[0], row_major_address(axes, every_axis(axes)));
    if ((along & tile_axes(axes)) == 0) return add({Code::Side, node.dtype, n, {input}});
    Value value{
        node.kind() == Kind::Scan ? Code::Scan : Code::Reduce, node.dtype, original(n), {input}};
    value.spared = tile_axes(axes) & ~along;
    return add(std::move(value));
  }

  // The nodes for the fields of one result share a scan.
  int scan_states(int n, AxisSet along) {
    const GraphNode& node = graph_[n];
    const Axes& axes = kernel_.axes;
    Value state{Code::Tuple, DType::Bool,
                originals_.try_emplace({node.op, DType::Bool, node.attributes}, n).first->second};
    state.state_bytes = node.op->state.bytes;
    for (const int input : node.inputs)
      state.inputs.push_back(use(input, row_major_address(axes, every_axis(axes))));
    state.inputs = {add(state)};
    state.code = Code::Scan;
    state.spared = tile_axes(axes) & ~along;
    return add({Code::Field, node.dtype, -1, {add(std::move(state))}, {}, 0, node.field});
  }

  int unroll(int n, const Address& position) {
    const GraphNode& node = graph_[n];
    const Shape& whole = graph_[node.inputs[0]].shape;
    const Dims strides = row_major_strides(whole);
    Dims offsets{0};
    for (const int64_t axis : axes_of(node)) {
      Dims more;
      for (const int64_t offset : offsets) {
        for (int64_t i = 0; i < whole[axis]; ++i) more.push_back(offset + i * strides[axis]);
      }
      offsets = std::move(more);
    }
    int total = -1;
    for (const int64_t offset : offsets) {
      const int term = use(node.inputs[0], through(position, node.shape, {offset, strides}));
      total = add({Code::Join, node.dtype, original(n),
                   total < 0 ? std::vector{term} : std::vector{total, term}});
    }
    return total;
  }

  int compute(int n, const Address& position) {
    const GraphNode& node = graph_[n];
    if (node.kind() != Kind::Scatter) kernel_.nodes.push_back(n);
    switch (node.kind()) {
      case Kind::Constant:
        return add({Code::Constant, node.dtype, n});
      case Kind::Call:
        return add({Code::Given, node.dtype, n});
      case Kind::Iota:
        return add(
            {Code::Position, node.dtype, -1, {}, through(position, node.shape, view_map(node))});
      case Kind::View:
      case Kind::Composite:
        return use(node.inputs[0], through(position, node.shape, view_map(node)));
      case Kind::Gather:
        return use(node.inputs[0], pick(node, graph_[node.inputs[0]].shape, node.shape, position));
      case Kind::Reduce:
        return unroll(n, position);
      case Kind::Scatter:
        return use(node.inputs[0], position);
      default: {
        Value value = node.kind() == Kind::Check ? Value{Code::Check, node.dtype, n}
                                                 : Value{Code::Apply, node.dtype, original(n)};
        for (const int input : node.inputs) {
          value.inputs.push_back(use_broadcast(input, node.shape, position));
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
  std::map<std::tuple<const Op*, DType, Attributes>, int> originals_;
  std::optional<Split> split_;
};

// Traces again for as long as cutting an axis would make an address affine.
template <class F>
Kernel trace_refined(const Graph& graph, const Roles& roles, Axes space,
                     std::span<const Dims> strides, F define) {
  while (true) {
    Tracer tracer(graph, roles, space, strides);
    define(tracer);
    const std::optional<Split> split = tracer.wanted_split();
    if (!split) return std::move(tracer).finish();
    const auto at = space.begin() + static_cast<std::ptrdiff_t>(split->axis);
    at->size /= split->inner;
    space.insert(at + 1, {split->inner, at->tile});
  }
}

}  // namespace

Kernel trace(const Graph& graph, const Roles& roles, std::span<const int> members, Axes space,
             std::span<const Dims> strides) {
  return trace_refined(graph, roles, std::move(space), strides, [&](Tracer& tracer) {
    for (const int member : members) tracer.define(member);
  });
}

Kernel trace_updates(const Graph& graph, const Roles& roles, int scatter,
                     std::span<const Dims> strides) {
  return trace_refined(graph, roles, {{graph[graph[scatter].inputs[1]].size()}}, strides,
                       [&](Tracer& tracer) { tracer.define_updates(scatter); });
}

Kernel trace_fused_input(const Graph& graph, const Roles& roles, int call,
                         std::span<const Dims> strides) {
  return trace_refined(graph, roles, {{graph[graph[call].inputs[0]].size()}}, strides,
                       [&](Tracer& tracer) { tracer.define_input(call); });
}

}  // namespace vj
