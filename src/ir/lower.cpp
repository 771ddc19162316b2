#include "ir/lower.h"

#include <algorithm>
#include <map>

namespace vj {
namespace {

constexpr DType kIndex = DType::Int64;
constexpr size_t kMaxAxes = 16;  // past this, views are resolved by division

class Lowering {
 public:
  Lowering(const Graph& graph, const Memory& memory, const Region& region)
      : graph_(graph), memory_(memory), kernel_{region.residence, region.space} {}

  void define(const Region::Root& root) {
    const auto& [n, placement, stored] = root;
    const Address position = row_major_address(kernel_.axes, placement.result);
    const int value = roots_[n] =
        placement.along != 0 ? reduce_or_scan(n, placement.along) : compute(n, position);
    if (!stored) return;
    const bool per_element = placement.result == every_axis(kernel_.axes);
    kernel_.stores.push_back({n, graph_[n].dtype, value, per_element, position});
  }

  void define_updates(int scatter) {
    const GraphNode& node = graph_[scatter];
    const Shape& gathered = graph_[node.inputs[1]].shape;
    const Address position = current_point();
    const int update = use(node.inputs[1], position);
    const int kept = use_broadcast(node.inputs[2], gathered, position);
    const Address address = indexed_address(node, node.shape, gathered, position);
    kernel_.nodes.push_back(scatter);
    const int index =
        add({.code = Opcode::ScatterIndex, .dtype = kIndex, .inputs = {kept}, .address = address});
    kernel_.stores.push_back({scatter, node.dtype, update, true, address, node.op, index});
  }

  void define_prologue(int call) {
    const Address position = current_point();
    const int value = use(graph_[call].inputs[0], position);
    kernel_.values.resize(value + 1);  // nothing that it needs comes after it
  }

  const std::optional<AxisSplit>& wanted_split() const { return split_; }

  Kernel finish() && {
    sort_unique(kernel_.nodes);
    kernel_.ops = map_to_vector(kernel_.nodes, [&](int n) { return graph_[n].op; });
    return std::move(kernel_);
  }

 private:
  Address current_point() const {
    return row_major_address(kernel_.axes, every_axis(kernel_.axes));
  }

  int add(Value value) {
    for (const Indirection& term : value.address.indirections) value.inputs.push_back(term.value);
    const auto [at, is_new] = numbers_.try_emplace(value, kernel_.values.size());
    if (is_new) kernel_.values.push_back(std::move(value));
    return at->second;
  }

  // Where `layout` puts the element at a row-major `position` in `shape`.
  Address through(const Address& position, const Shape& shape, const Layout& layout) {
    Composed composed = compose(position, kernel_.axes, shape, layout);
    if (composed.address) return std::move(*composed.address);
    if (!split_ && kernel_.axes.size() < kMaxAxes) split_ = composed.remedy;

    const int whole = add({.code = Opcode::Position, .dtype = kIndex, .address = position});
    Address address{layout.offset, Dims(kernel_.axes.size(), 0)};
    int64_t divisor = element_count(shape);
    for (const StridedDim& dim : coalesce(shape, layout.strides)) {
      divisor /= dim.size;
      if (dim.stride == 0) continue;
      const int coordinate = add({.code = Opcode::Coordinate,
                                  .dtype = kIndex,
                                  .inputs = {whole},
                                  .divisor = divisor,
                                  .extent = dim.size});
      address.indirections.push_back({coordinate, dim.size, dim.stride});
    }
    return address;
  }

  int use(int n, const Address& position) {
    if (const auto root = roots_.find(n); root != roots_.end()) return root->second;
    const GraphNode& node = graph_[n];
    if (memory_.has_array[n]) {
      const Address address = memory_.strides.empty()
                                  ? position
                                  : through(position, node.shape, {0, memory_.strides[n]});
      return add({.code = Opcode::Load,
                  .dtype = node.dtype,
                  .node = n,
                  .address = address,
                  .alignment = node.alignment});
    }
    std::pair key(n, position);
    if (const auto known = inlined_.find(key); known != inlined_.end()) return known->second;
    return inlined_[std::move(key)] = compute(n, position);
  }

  int use_broadcast(int input, const Shape& shape, const Address& position) {
    const Dims strides = broadcast_strides(graph_[input].shape, shape);
    return use(input, through(position, shape, {0, strides}));
  }

  // The position in `array` that a Gather or Scatter pairs with `position` in `gathered`.
  Address indexed_address(const GraphNode& node, const Shape& array, const Shape& gathered,
                          const Address& position) {
    const Dims dense = row_major_strides(array), axes = node.attributes.as<GatherAttributes>().axes;
    Dims strides(gathered.size(), 0);
    for (size_t d = 0; d < array.size(); ++d) {
      if (axes[d] != kIndexed) strides[axes[d]] = dense[d];
    }
    Address address = through(position, gathered, {0, strides});
    auto index = node.inputs.end() - std::ranges::count(axes, kIndexed);
    for (size_t d = 0; d < array.size(); ++d) {
      if (axes[d] != kIndexed) continue;
      const int given = use_broadcast(*index++, gathered, position);
      const int clamped =
          add({.code = Opcode::Clamp, .dtype = kIndex, .inputs = {given}, .extent = array[d]});
      address.indirections.push_back({clamped, array[d], dense[d]});
    }
    return address;
  }

  int reduce_or_scan(int n, AxisSet along) {
    const GraphNode& node = graph_[n];
    kernel_.nodes.push_back(n);
    const bool has_state = node.op->state.bytes > 0;
    // With a state, the nodes for its fields make equal values, and so share one scan.
    Value value{Opcode::Tuple, has_state ? kStateFlag : node.dtype, node.op};
    for (const int input : node.inputs) value.inputs.push_back(use(input, current_point()));
    if (has_state) value.inputs = {add(value)};

    const AxisSet row = row_axes(kernel_.axes);
    value.code = (along & row) == 0          ? Opcode::CrossRowReduce
                 : node.kind() == Kind::Scan ? Opcode::Scan
                                             : Opcode::Reduce;
    if (value.reduces_or_scans()) value.kept_axes = row & ~along;
    if (value.code == Opcode::Scan) {
      const auto scan = node.attributes.as<ScanAttributes>();
      value.reverse = scan.reverse;
      value.exclusive = scan.exclusive;
    }
    const int result = add(std::move(value));
    if (!has_state) return result;
    return add(
        {.code = Opcode::Field, .dtype = node.dtype, .inputs = {result}, .field = node.field});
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
      total = add({.code = Opcode::Combine,
                   .dtype = node.dtype,
                   .op = node.op,
                   .inputs = total < 0 ? std::vector{term} : std::vector{total, term}});
    }
    return total;
  }

  int compute(int n, const Address& position) {
    const GraphNode& node = graph_[n];
    if (node.kind() != Kind::Scatter) kernel_.nodes.push_back(n);
    switch (node.kind()) {
      case Kind::Constant:
        return add({.code = Opcode::Constant, .dtype = node.dtype, .node = n});
      case Kind::Call:
        return add({.code = Opcode::CallResult, .dtype = node.dtype, .node = n});
      case Kind::Iota:
        return add({.code = Opcode::Position,
                    .dtype = node.dtype,
                    .address = through(position, node.shape, view_map(node))});
      case Kind::View:
      case Kind::Composite:
        return use(node.inputs[0], through(position, node.shape, view_map(node)));
      case Kind::Gather:
        return use(node.inputs[0],
                   indexed_address(node, graph_[node.inputs[0]].shape, node.shape, position));
      case Kind::Reduce:
        return unroll(n, position);
      case Kind::Scatter:
        return use(node.inputs[0], position);
      default: {
        const bool checks = node.kind() == Kind::Check;
        ensure(!checks || node.has_fault, "a check to have a fault");
        Value value{checks ? Opcode::Check : Opcode::Apply, node.dtype, node.op, checks ? n : -1};
        value.computed_in = computed_in(node);
        for (const int input : node.inputs) {
          value.inputs.push_back(use_broadcast(input, node.shape, position));
        }
        return add(std::move(value));
      }
    }
  }

  const Graph& graph_;
  const Memory& memory_;
  Kernel kernel_;
  std::map<Value, int> numbers_;
  std::map<std::pair<int, Address>, int> inlined_;
  std::map<int, int> roots_;
  std::optional<AxisSplit> split_;
};

void split_axis(Region& region, AxisSplit split) {
  const auto at = region.space.begin() + static_cast<std::ptrdiff_t>(split.axis);
  at->size /= split.inner;
  region.space.insert(at + 1, {split.inner, at->in_row});
  for (Region::Root& root : region.roots) {
    auto& [computed, result, along] = root.placement;
    for (AxisSet* axes : {&computed, &result, &along})  // both parts are in it if the whole was
      *axes = (*axes & (axis_bit(split.axis + 1) - 1)) | (*axes >> split.axis << (split.axis + 1));
  }
}

// Starts again for as long as splitting an axis would make an address affine.
template <class F>
Kernel lower_refined(const Graph& graph, const Memory& memory, Region region, F define) {
  while (true) {
    Lowering lowering(graph, memory, region);
    for (const Region::Root& root : region.roots) lowering.define(root);
    define(lowering);
    const std::optional<AxisSplit> split = lowering.wanted_split();
    if (!split) return std::move(lowering).finish();
    split_axis(region, *split);
  }
}

}  // namespace

std::optional<DType> computed_in(const NodeSpec& node) {
  if (!node.attributes.holds<ElementwiseAttributes>()) return std::nullopt;
  return node.attributes.as<ElementwiseAttributes>().computed_in;
}

Kernel lower(const Graph& graph, const Memory& memory, Region region) {
  return lower_refined(graph, memory, std::move(region), [](Lowering&) {});
}

Kernel lower_scatter_updates(const Graph& graph, const Memory& memory, int scatter) {
  const Axis updates{graph[graph[scatter].inputs[1]].size()};
  return lower_refined(graph, memory, {.space = {updates}},
                       [&](Lowering& lowering) { lowering.define_updates(scatter); });
}

Kernel lower_prologue(const Graph& graph, const Memory& memory, int call) {
  const Axis elements{graph[graph[call].inputs[0]].size()};
  return lower_refined(graph, memory, {.space = {elements}},
                       [&](Lowering& lowering) { lowering.define_prologue(call); });
}

}  // namespace vj
