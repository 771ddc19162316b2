#include "ir/lower.h"

#include <algorithm>
#include <set>

#include "ir/builder.h"

namespace vj {
namespace {

struct TooManyValues {};

// The offsets of all combinations of `counts[a]` steps of `strides[a]`, in row-major order.
Dims offsets_of(const Dims& counts, const Dims& strides) {
  Dims offsets{0};
  for (size_t a = 0; a < counts.size(); ++a) {
    Dims more;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < counts[a]; ++i) more.push_back(offset + i * strides[a]);
    }
    offsets = std::move(more);
  }
  return offsets;
}

// From the points of a nest's loops to the row-major positions among some of its axes: a layout for
// each combination of the unrolled steps.
std::vector<Layout> instances_of(const Nest& nest, AxisSet among) {
  const Dims steps = row_major_address(nest.axes, among).steps;
  Dims strides = steps;
  for (size_t a = 0; a < steps.size(); ++a) strides[a] *= nest.factor(a);
  return map_to_vector(offsets_of(nest.unrolled, steps), [&](int64_t offset) {
    return Layout{offset, strides};
  });
}

class Lowering {
 public:
  Lowering(const Graph& graph, const Memory& memory, Residence residence, const Axes& axes,
           size_t most_values)
      : graph_(graph), memory_(memory), builder_(residence, axes), most_values_(most_values) {}

  void define(const Region& region) {
    has_border_indices_ = region.has_border_indices;
    for (const Statements& part : region.parts) {
      for (const Statements::Root& root : part.roots) members_.insert(root.node);
    }
    const Shape loops = sizes_of(region.nest.loops());
    for (const Layout& layout : instances_of(region.nest, every_axis(region.nest.axes))) {
      const Address point = builder_.through(builder_.point(), loops, layout);
      for (const Statements& part : region.parts) define(part, point);
    }
  }

  void define_input(int n, size_t input) {
    const GraphNode& node = graph_[n];
    Address address = builder_.point();
    if (node.kind() == Kind::Insert) {
      address = builder_.through(address, graph_[node.inputs[input]].shape,
                                 slice_map(node.shape, slice_of(node, input)));
      builder_.kernel().nodes.push_back(n);
    }
    const int value = use(node.inputs[input], builder_.point());
    builder_.kernel().stores.push_back({n, node.dtype, value, true, address});
  }

  void define_part(int n, int insert, size_t input) {
    const GraphNode& whole = graph_[insert];
    const Address address = builder_.through(builder_.point(), graph_[whole.inputs[input]].shape,
                                             slice_map(whole.shape, slice_of(whole, input)));
    inlined_[{insert, address}] = use(whole.inputs[input], builder_.point());
    builder_.kernel().nodes.push_back(insert);
    builder_.kernel().stores.push_back({n, graph_[n].dtype, compute(n, address), true, address});
  }

  void define_updates(int scatter) {
    const GraphNode& node = graph_[scatter];
    const Shape& gathered = graph_[node.inputs[1]].shape;
    const Address position = builder_.point();
    const int update = use(node.inputs[1], position);
    const int kept = use_broadcast(node.inputs[2], gathered, position);
    const Address address = indexed_address(node, node.shape, gathered, position);
    builder_.kernel().nodes.push_back(scatter);
    const int index =
        add({.code = Opcode::ScatterIndex, .dtype = kIndex, .inputs = {kept}, .address = address});
    builder_.kernel().stores.push_back(
        {scatter, node.dtype, update, true, address, node.op, index});
  }

  void define_matrices(int n, const Shape& loops, Dims strides, int64_t unrolled) {
    const int64_t step = std::exchange(strides.back(), strides.back() * unrolled);
    for (int64_t i = 0; i < unrolled; ++i) {
      const int value = use(n, builder_.through(builder_.point(), loops, {i * step, strides}));
      const Address address =
          builder_.through(builder_.point(), {element_count(loops)}, {i, {unrolled}});
      builder_.kernel().stores.push_back({n, graph_[n].dtype, value, true, address});
    }
  }

  void define_stream(const Stream& stream) {
    const Address point = builder_.point();
    const auto [batch, rows, columns] = stream.sizes;
    for (int i = 0; i < 2 * std::ssize(stream.sources); ++i) {
      const int n = stream.sources[i / 2].node;
      const bool is_transposed = i % 2 != 0;
      if (graph_[n].shape !=
          (is_transposed ? Shape{batch, columns, rows} : Shape{batch, rows, columns}))
        continue;
      const Address position = is_transposed ? builder_.through(point, {batch, rows, columns},
                                                                {0, {rows * columns, 1, rows}})
                                             : point;
      given_[{n, position}] = add({.code = Opcode::Product,
                                   .dtype = graph_[n].dtype,
                                   .node = n,
                                   .address = position,
                                   .field = i});
    }
    for (const Dims& strides : {Dims{0, 0, 1}, Dims{0, 1, 0}})
      pair_coordinates_.push_back(builder_.through(point, {batch, rows, columns}, {0, strides}));
    for (const Stream::Sink& sink : stream.sinks) define_sink(sink);
  }

  void define_whole(int n) { result_ = use(n, builder_.point()); }

  const std::optional<AxisSplit>& wanted_split() const { return builder_.wanted_split(); }

  Kernel finish() && {
    Kernel kernel = std::move(builder_).finish(result_);
    sort_unique(kernel.nodes);
    kernel.ops = map_to_vector(kernel.nodes, [&](int n) { return graph_[n].op; });
    return kernel;
  }

 private:
  void define(const Statements& part, const Address& point) {
    const Axes loops = part.nest.loops();
    const bool has_rows = row_length(loops) > 1;
    const auto positions = [&](AxisSet among) {
      return map_to_vector(instances_of(part.nest, among), [&](const Layout& layout) {
        return builder_.through(point, sizes_of(loops), layout);
      });
    };
    const std::vector<Address> points = positions(every_axis(loops));
    const auto results = map_to_vector(
        part.roots, [&](const Statements::Root& root) { return positions(root.placement.result); });
    // With its rows unrolled, a part has no one point that its roots are used at.
    const bool shares_points = has_rows || row_length(part.nest.axes) == 1;
    for (size_t i = 0; i < points.size(); ++i) {
      for (size_t r = 0; r < part.roots.size(); ++r) {
        const auto& [n, placement, stored] = part.roots[r];
        if (!shares_points && !stored) continue;
        const Address& position = results[r][i];
        const int value =
            has_rows && placement.along != 0
                ? reduce_or_scan(n, points[i], moving_axes(positions(placement.along)[i]))
                : use(n, position);
        if (shares_points) roots_[n] = value;
        const bool per_element = !has_rows || placement.result == every_axis(loops);
        if (stored && stored_.emplace(n, position).second)
          builder_.kernel().stores.push_back({n, graph_[n].dtype, value, per_element, position});
      }
      roots_.clear();
    }
  }

  void define_sink(const Stream::Sink& sink) {
    const DType dtype = graph_[sink.node].dtype;
    const auto at = [&](int64_t offset, const Dims& strides) {
      return builder_.through(builder_.point(), sink.sizes, {offset, strides});
    };
    std::map<int64_t, int> terms;  // by their place in the result
    for (const auto [in_term, in_result] : sink.elements) {
      const int term = use(sink.term, at(in_term, sink.term_strides));
      const auto [total, is_first] = terms.try_emplace(in_result, term);
      if (!is_first)
        total->second = add({Opcode::Combine, dtype, sink.op, -1, {total->second, term}});
    }
    for (auto [offset, value] : terms) {
      const Address position = sink.is_mix() ? builder_.point() : at(offset, sink.result_strides);
      const bool reduces = !sink.is_mix() && !sink.is_kept();
      if (reduces && !sink.is_prefixes())
        given_[{sink.node, position}] = value =
            add({Opcode::Reduce, dtype, sink.op, sink.node, {value}});
      builder_.kernel().stores.push_back(
          {sink.node, dtype, value, !reduces, position, sink.is_mix() ? sink.op : nullptr});
    }
  }

  int add(Value value) {
    // Some are for guarded coordinates, and will be dropped.
    if (builder_.kernel().values.size() / 2 > most_values_) throw TooManyValues{};
    return builder_.add(std::move(value));
  }

  int use(int n, const Address& position) {
    if (const auto root = roots_.find(n); root != roots_.end()) return root->second;
    if (const auto given = given_.empty() ? given_.end() : given_.find({n, position});
        given != given_.end())
      return given->second;
    if (memory_.has_array[n] && !members_.contains(n)) {
      const Dims* strides = memory_.strides.empty() ? nullptr : &memory_.strides[n];
      return builder_.load(n, graph_[n], strides, position);
    }
    std::pair key(n, position);
    if (const auto known = inlined_.find(key); known != inlined_.end()) return known->second;
    return inlined_[std::move(key)] = compute(n, position);
  }

  int use_broadcast(int input, const Shape& shape, const Address& position) {
    const Dims strides = broadcast_strides(graph_[input].shape, shape);
    return use(input, builder_.through(position, shape, {0, strides}));
  }

  // The position in `array` that a Gather or Scatter pairs with `position` in `gathered`.
  Address indexed_address(const GraphNode& node, const Shape& array, const Shape& gathered,
                          const Address& position) {
    const Dims dense = row_major_strides(array), axes = node.attributes.as<GatherAttributes>().axes;
    Dims strides(gathered.size(), 0);
    for (size_t d = 0; d < array.size(); ++d) {
      if (axes[d] != kIndexed) strides[axes[d]] = dense[d];
    }
    Address address = builder_.through(position, gathered, {0, strides});
    auto index = node.inputs.end() - std::ranges::count(axes, kIndexed);
    for (size_t d = 0; d < array.size(); ++d) {
      if (axes[d] != kIndexed) continue;
      const int given = use_broadcast(*index++, gathered, position);
      const bool is_checked = builder_.kernel().values[given].code == Opcode::Check;
      const int clamped = add({.code = Opcode::Clamp,
                               .dtype = kIndex,
                               .inputs = {given},
                               .extent = array[d],
                               .is_checked = is_checked});
      address.indirections.push_back({clamped, array[d], dense[d]});
    }
    return address;
  }

  int reduce_or_scan(int n, const Address& point, AxisSet along) {
    const GraphNode& node = graph_[n];
    builder_.kernel().nodes.push_back(n);
    const bool has_state = node.op->state.bytes > 0;
    // With a state, the nodes for its fields make equal values, and so share one scan.
    Value value{Opcode::Tuple, has_state ? kStateFlag : node.dtype, node.op};
    for (const int input : node.inputs) value.inputs.push_back(use(input, point));
    if (has_state) value.inputs = {add(value)};

    const AxisSet row = row_axes(builder_.kernel().axes);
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

  // Only a stream inlines one.
  int scan_pairs(const GraphNode& node, const Address& position) {
    const auto [axis, reverse, exclusive] = node.attributes.as<ScanAttributes>();
    Dims strides(node.shape.size(), 0);
    strides[axis] = 1;
    const Address along = builder_.through(position, node.shape, {0, strides});
    return add({.code = Opcode::Scan,
                .dtype = node.dtype,
                .op = node.op,
                .node = node.inputs.at(1),
                .inputs = {use(node.inputs[0], position)},
                .field = static_cast<int>(std::ranges::find(pair_coordinates_, along) -
                                          pair_coordinates_.begin()),
                .reverse = reverse,
                .exclusive = exclusive});
  }

  int unroll(const GraphNode& node, const Address& position) {
    const Shape& whole = graph_[node.inputs[0]].shape;
    const Dims strides = row_major_strides(whole);
    Dims counts(whole.size(), 1);
    for (const int64_t axis : axes_of(node)) counts[axis] = whole[axis];
    int total = -1;
    for (const int64_t offset : offsets_of(counts, strides)) {
      const int term =
          use(node.inputs[0], builder_.through(position, node.shape, {offset, strides}));
      const Value& product = builder_.kernel().values[term];
      const bool contracts = total >= 0 && node.op->algebra == Algebra::Sum &&
                             product.code == Opcode::Apply &&
                             product.op->algebra == Algebra::Term && is_float(node.dtype) &&
                             product.computed_in == node.dtype;
      Value step{Opcode::Combine, node.dtype, node.op, -1,
                 contracts ? product.inputs : std::vector{term}};
      if (total >= 0) step.inputs.insert(step.inputs.begin(), total);
      total = add(std::move(step));
    }
    return total;
  }

  // Chooses among the inputs that may hold `position`. A later one takes precedence.
  int select(const GraphNode& node, const Address& position) {
    std::vector<std::pair<int, KernelBuilder::Overlap>> choices;
    for (size_t i = node.inputs.size(); i-- > 0;) {
      if (i == 0 && has_base(graph_, node)) {
        choices.push_back({node.inputs[i], {position, {}}});
        break;
      }
      auto overlap = builder_.overlap(position, node.shape, slice_of(node, i));
      if (!overlap) continue;
      choices.emplace_back(node.inputs[i], std::move(*overlap));
      if (choices.back().second.conditions.empty()) break;
    }
    int value = -1;
    for (auto choice = choices.rbegin(); choice != choices.rend(); ++choice) {
      const auto& [part, conditions] = choice->second;
      Value chosen{Opcode::Select, node.dtype, nullptr, -1, {use(choice->first, part), value}};
      chosen.inputs.insert(chosen.inputs.end(), conditions.begin(), conditions.end());
      value = value < 0 ? chosen.inputs[0] : add(std::move(chosen));
    }
    return value;
  }

  int read_insert(int n, const Address& position) {
    const auto [known, is_new] = extensions_.try_emplace(n);
    if (is_new && has_border_indices_) {
      known->second = as_extension(graph_, graph_[n], [&](int view) {
        return !memory_.has_array[view] && !members_.contains(view);
      });
    }
    if (!known->second) return select(graph_[n], position);
    const Extension& extension = *known->second;
    std::ranges::copy(extension.views, std::back_inserter(builder_.kernel().nodes));
    return use(extension.source, builder_.in_source(position, graph_[n].shape, extension));
  }

  int compute(int n, const Address& position) {
    const GraphNode& node = graph_[n];
    builder_.kernel().nodes.push_back(n);
    const auto viewed = [&] { return builder_.through(position, node.shape, view_map(node)); };
    switch (node.kind()) {
      case Kind::Constant:
        return add({.code = Opcode::Constant, .dtype = node.dtype, .node = n});
      case Kind::Call:
        return add({.code = Opcode::CallResult, .dtype = node.dtype, .node = n});
      case Kind::Iota:
        return builder_.number(node.dtype, viewed());
      case Kind::View:
      case Kind::Composite:
        return use(node.inputs[0], viewed());
      case Kind::Gather:
        return use(node.inputs[0],
                   indexed_address(node, graph_[node.inputs[0]].shape, node.shape, position));
      case Kind::Reduce:
        return unroll(node, position);
      case Kind::Scan:
        return scan_pairs(node, position);
      case Kind::Insert:
        return read_insert(n, position);
      default: {
        const bool checks = node.kind() == Kind::Check;
        ensure(!checks || node.has_fault, "a check to have a fault");
        Value value{checks ? Opcode::Check : Opcode::Apply, node.dtype, node.op, checks ? n : -1};
        value.computed_in = computed_in(node);
        // What lies outside a guard is arbitrary, and must raise no fault.
        const Address real = checks ? builder_.clamped(position) : position;
        for (const int input : node.inputs)
          value.inputs.push_back(use_broadcast(input, node.shape, real));
        return add(std::move(value));
      }
    }
  }

  const Graph& graph_;
  const Memory& memory_;
  KernelBuilder builder_;
  size_t most_values_;
  bool has_border_indices_ = false;
  std::map<int, std::optional<Extension>> extensions_;  // by Insert
  std::set<int> members_;  // the roots, which are computed here even if they have arrays
  std::map<std::pair<int, Address>, int> inlined_;
  std::map<std::pair<int, Address>, int> given_;  // the sources and totals of a stream
  std::vector<Address> pair_coordinates_;         // of a stream, by ScanSide
  std::set<std::pair<int, Address>> stored_;
  std::map<int, int> roots_;  // their values at the current point
  int result_ = -1;
};

// Starts again for as long as splitting an axis would make an address affine.
template <class F>
Kernel lower_refined(const Graph& graph, const Memory& memory, Axes axes, F define,
                     Residence residence = Residence::Any, size_t most_values = SIZE_MAX) {
  while (true) {
    Lowering lowering(graph, memory, residence, axes, most_values);
    define(lowering);
    const std::optional<AxisSplit> split = lowering.wanted_split();
    if (!split) return std::move(lowering).finish();
    const auto at = axes.begin() + static_cast<std::ptrdiff_t>(split->axis);
    at->size /= split->inner;
    axes.insert(at + 1, {split->inner, at->in_row});
  }
}

Kernel lower_region(const Graph& graph, const Memory& memory, const Region& region,
                    size_t most_values) {
  Axes axes = region.nest.loops();
  std::erase_if(axes, [](const Axis& axis) { return axis.size == 1; });
  if (axes.empty()) axes.push_back({1});
  Kernel kernel = lower_refined(
      graph, memory, axes, [&](Lowering& lowering) { lowering.define(region); }, region.residence,
      most_values);
  for (const Statements& part : region.parts)
    kernel.points_before_unrolling =
        std::max(kernel.points_before_unrolling, point_count(part.nest.axes));
  return kernel;
}

}  // namespace

Axes Nest::loops() const {
  Axes left = axes;
  for (size_t a = 0; a < left.size(); ++a) left[a].size /= factor(a);
  return left;
}

std::optional<DType> computed_in(const NodeSpec& node) {
  if (!node.attributes.holds<ElementwiseAttributes>()) return std::nullopt;
  return node.attributes.as<ElementwiseAttributes>().computed_in;
}

Kernel lower(const Graph& graph, const Memory& memory, const Region& region) {
  return lower_region(graph, memory, region, SIZE_MAX);
}

std::optional<Kernel> lower_within(const Graph& graph, const Memory& memory, const Region& region,
                                   size_t most_values) {
  try {
    Kernel kernel = lower_region(graph, memory, region, most_values);
    const auto is_affine = [](const Store& store) { return store.address.indirections.empty(); };
    if (kernel.values.size() <= most_values && std::ranges::all_of(kernel.stores, is_affine))
      return kernel;
    return std::nullopt;
  } catch (const TooManyValues&) {
    return std::nullopt;
  }
}

Kernel lower_input(const Graph& graph, const Memory& memory, int node, size_t input) {
  return lower_refined(graph, memory, {{graph[graph[node].inputs[input]].size()}},
                       [&](Lowering& lowering) { lowering.define_input(node, input); });
}

Kernel lower_part(const Graph& graph, const Memory& memory, int node, int insert, size_t input) {
  return lower_refined(graph, memory, {{graph[graph[insert].inputs[input]].size()}},
                       [&](Lowering& lowering) { lowering.define_part(node, insert, input); });
}

Kernel lower_scatter_updates(const Graph& graph, const Memory& memory, int scatter) {
  return lower_refined(graph, memory, {{graph[graph[scatter].inputs[1]].size()}},
                       [&](Lowering& lowering) { lowering.define_updates(scatter); });
}

Kernel lower_matrices(const Graph& graph, const Memory& memory, int node, bool transposes,
                      int64_t unrolled) {
  Shape loops = graph[node].shape;
  Dims strides = row_major_strides(loops);
  if (transposes) std::swap(loops[1], loops[2]), std::swap(strides[1], strides[2]);
  loops.back() /= unrolled;
  return lower_refined(graph, memory, {{element_count(loops), true}}, [&](Lowering& lowering) {
    lowering.define_matrices(node, loops, strides, unrolled);
  });
}

Kernel lower_stream(const Graph& graph, const Memory& memory, const Stream& stream) {
  Axes axes = map_to_vector(stream.axes, [](int64_t size) { return Axis{size}; });
  int64_t points = 1;
  for (auto axis = axes.rbegin(); points < stream.sizes.columns; points *= axis++->size)
    axis->in_row = true;
  return lower_refined(graph, memory, axes,
                       [&](Lowering& lowering) { lowering.define_stream(stream); });
}

Kernel lower_along(const Graph& graph, const Memory& memory, int node, const Dims& in_row) {
  Axes axes = map_to_vector(graph[node].shape, [](int64_t size) { return Axis{size}; });
  for (const int64_t d : in_row) axes[d].in_row = true;
  return lower_refined(graph, memory, axes,
                       [&](Lowering& lowering) { lowering.define_whole(node); });
}

Kernel lower_prologue(const Graph& graph, const Memory& memory, int call) {
  return lower_refined(graph, memory, {{graph[graph[call].inputs[0]].size()}},
                       [&](Lowering& lowering) { lowering.define_whole(graph[call].inputs[0]); });
}

}  // namespace vj
