#include "schedule/loop_order.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace vj {
namespace {

// An array that the kernel reads or writes in a layout that is already settled.
struct Traffic {
  const Address* address;
  int64_t bytes;
};

std::vector<Traffic> settled_traffic(const Kernel& kernel, const std::vector<bool>& is_settled) {
  std::vector<Traffic> traffic;
  const auto note = [&](const Address& address, DType dtype) {
    traffic.push_back({&address, elements_reached(kernel.axes, address) * size_of(dtype)});
  };
  for (size_t s = 0; s < kernel.stores.size(); ++s) {
    if (is_settled[s]) note(kernel.stores[s].address, kernel.stores[s].dtype);
  }
  // A kernel with no reduction or scan can transpose what it loads, but not what it stores.
  if (!traffic.empty() && row_length(kernel.axes) == 1) return traffic;
  for (const Value& value : kernel.values) {
    if (value.code == Opcode::Load) note(value.address, value.dtype);
  }
  return traffic;
}

// The order of the array that moves the most bytes, if it moves along every axis and most bytes
// agree with it on the innermost. Otherwise row-major.
std::vector<size_t> loop_order(const Kernel& kernel, const std::vector<Traffic>& traffic) {
  std::vector<size_t> order(kernel.axes.size());
  std::iota(order.begin(), order.end(), 0);
  Dims contiguous(order.size(), 0);
  for (const Traffic& array : traffic) {
    for (const size_t a : order) {
      if (std::abs(array.address->steps[a]) == 1) contiguous[a] += array.bytes;
    }
  }
  const Traffic* guide = nullptr;
  const size_t innermost =
      contiguous.rend() - std::max_element(contiguous.rbegin(), contiguous.rend()) - 1;
  for (const Traffic& array : traffic) {
    const Dims& steps = array.address->steps;
    if (std::abs(steps[innermost]) != 1 || std::ranges::count(steps, 0) > 0) continue;
    if (guide == nullptr || array.bytes > guide->bytes) guide = &array;
  }
  if (guide == nullptr) return order;

  const std::vector<size_t> original = order;
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    return std::abs(guide->address->steps[a]) > std::abs(guide->address->steps[b]);
  });
  if (kernel.count(Opcode::Scan) > 0) {  // its row axes must keep their order
    auto next = original.begin();
    for (size_t& a : order) {
      if (!kernel.axes[a].in_row) continue;
      next = std::find_if(next, original.end(), [&](size_t b) { return kernel.axes[b].in_row; });
      a = *next++;
    }
  }
  return order;
}

template <class Items>
Items permuted(const Items& items, const std::vector<size_t>& order) {
  Items result;
  result.reserve(order.size());
  for (const size_t i : order) result.push_back(items[i]);
  return result;
}

// An array's layout, and the steps of its store.
struct Following {
  Dims strides, steps;
};

// Consecutive addresses in loop order for `store`, if strides over its shape can express that.
std::optional<Following> follow_loops(const Store& store, const Axes& axes,
                                      const std::vector<size_t>& order, const Shape& shape) {
  const Axes loops = permuted(axes, order);
  const Dims in_loop_order =
      row_major_address(loops, every_axis(loops) & ~(store.per_element ? 0 : row_axes(loops)))
          .steps;
  Dims steps(axes.size());
  Shape sizes(axes.size());
  for (size_t i = 0; i < order.size(); ++i) {
    steps[order[i]] = in_loop_order[i];
    sizes[order[i]] = in_loop_order[i] == 0 ? 1 : axes[order[i]].size;
  }
  const Layout dense{0, row_major_strides(shape)};
  if (steps == store.address.steps) return Following{dense.strides, steps};
  const std::optional<Layout> layout = compose(shape, dense, sizes, {0, steps});
  if (!layout) return std::nullopt;
  return Following{layout->strides, steps};
}

void permute_axes(Kernel& kernel, const std::vector<size_t>& order) {
  kernel.axes = permuted(kernel.axes, order);
  for (Address* address : kernel.addresses()) address->steps = permuted(address->steps, order);
}

void split_axis(Kernel& kernel, AxisSplit split) {
  const auto at = static_cast<std::ptrdiff_t>(split.axis);
  const Axis outer{kernel.axes[at].size / split.inner, kernel.axes[at].in_row};
  kernel.axes[at].size = split.inner;
  kernel.axes.insert(kernel.axes.begin() + at, outer);
  for (Address* address : kernel.addresses())
    address->steps.insert(address->steps.begin() + at, address->steps[at] * split.inner);
}

void merge_axes(Kernel& kernel) {
  const std::vector<Address*> addresses = kernel.addresses();
  for (auto a = std::ssize(kernel.axes) - 1; a > 0; --a) {
    const int64_t size = kernel.axes[a].size;
    const auto continues = [&](const Address* address) {
      return address->steps[a - 1] == address->steps[a] * size;
    };
    if (kernel.axes[a - 1].in_row != kernel.axes[a].in_row ||
        !std::ranges::all_of(addresses, continues)) {
      continue;
    }
    kernel.axes[a].size *= kernel.axes[a - 1].size;
    kernel.axes.erase(kernel.axes.begin() + a - 1);
    for (Address* address : addresses) address->steps.erase(address->steps.begin() + a - 1);
  }
}

// An outermost axis of one step, along which only the stores and the products move.
void add_lone_row(Kernel& kernel) {
  const int64_t columns = point_count(kernel.axes);
  kernel.axes.insert(kernel.axes.begin(), {1});
  for (Value& value : kernel.values) {
    const bool moves = value.code == Opcode::Product;
    if (value.addressed())
      value.address.steps.insert(value.address.steps.begin(), moves ? columns : 0);
  }
  for (Store& store : kernel.stores)
    store.address.steps.insert(store.address.steps.begin(), columns);
}

// Has the kernel store a node with these strides, if its addresses can stay affine.
bool try_storing(Kernel& kernel, int node, const Shape& shape, const Dims& strides) {
  std::vector<Store> stores = kernel.stores;
  for (Store& store : stores) {
    if (store.node != node) continue;
    Composed composed = compose(store.address, kernel.axes, shape, {0, strides});
    if (!composed.address) {
      if (composed.remedy) split_axis(kernel, *composed.remedy);
      return composed.remedy && try_storing(kernel, node, shape, strides);
    }
    store.address = std::move(*composed.address);
  }
  kernel.stores = std::move(stores);
  return true;
}

// The nodes that get their preferred strides.
std::set<int> store_as_preferred(Kernel& kernel, const Graph& graph, const Roles& roles) {
  std::set<int> nodes;
  for (const Store& store : kernel.stores) {
    const Role& role = roles[store.node];
    if (!role.preferred.empty() && !role.row_major && !role.in_parts()) nodes.insert(store.node);
  }
  std::erase_if(nodes,
                [&](int n) { return !try_storing(kernel, n, graph[n].shape, roles[n].preferred); });
  return nodes;
}

}  // namespace

void order_loops(Kernel& kernel, const Graph& graph, const Roles& roles,
                 std::vector<Dims>& strides) {
  if (kernel.residence != Residence::Any) {
    for (const Store& store : kernel.stores)
      strides[store.node] = row_major_strides(graph[store.node].shape);
    return;
  }
  const std::set<int> as_preferred = store_as_preferred(kernel, graph, roles);
  std::vector<bool> is_settled = map_to_vector(kernel.stores, [&](const Store& store) {
    return roles[store.node].row_major || as_preferred.contains(store.node) ||
           !kernel.is_sole(store);
  });
  std::vector<size_t> order = loop_order(kernel, settled_traffic(kernel, is_settled));
  const auto following = [&](size_t s) {
    const Store& store = kernel.stores[s];
    return is_settled[s] ? std::nullopt
                         : follow_loops(store, kernel.axes, order, graph[store.node].shape);
  };
  // An array that cannot follow those loops, as after a reshape, has a say in their order.
  bool has_changed = false;
  for (size_t s = 0; s < is_settled.size(); ++s) {
    if (!is_settled[s] && !following(s)) is_settled[s] = has_changed = true;
  }
  if (has_changed) order = loop_order(kernel, settled_traffic(kernel, is_settled));
  for (size_t s = 0; s < is_settled.size(); ++s) {
    Store& store = kernel.stores[s];
    const std::optional<Following> followed = following(s);
    strides[store.node] = followed ? followed->strides : row_major_strides(graph[store.node].shape);
    if (followed) store.address.steps = followed->steps;
  }
  for (const int n : as_preferred) strides[n] = roles[n].preferred;
  permute_axes(kernel, order);
  if (row_length(kernel.axes) == 1) {
    for (Axis& axis : kernel.axes) axis.in_row = true;
  }
  merge_axes(kernel);
}

bool follow_matrix(Kernel& kernel, const Address& address, int64_t columns) {
  std::vector<size_t> order(kernel.axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t a) { return address.steps[a]; });
  permute_axes(kernel, order);
  if (address != row_major_address(kernel.axes, every_axis(kernel.axes))) return false;
  for (size_t a = 0; a < kernel.axes.size(); ++a) {
    const int64_t step = address.steps[a], span = step * kernel.axes[a].size;
    if (step >= columns || span <= columns) continue;
    if (columns % step != 0 || span % columns != 0) return false;
    split_axis(kernel, {a, columns / step});
  }
  if (point_count(kernel.axes) == columns && kernel.is_elementwise()) add_lone_row(kernel);
  const size_t down = std::ranges::count_if(address.steps, [&](int64_t s) { return s >= columns; });
  // The axes along one of the matrix's columns, and one of its rows.
  const AxisSet of_column = axis_bit(down) - 1, of_row = every_axis(kernel.axes) & ~of_column;
  kernel.joins_rows = !kernel.is_elementwise() && down > 0 && row_count(kernel.axes) == 1;
  if (kernel.is_elementwise() || kernel.joins_rows) {
    for (size_t a = 0; a < kernel.axes.size(); ++a) kernel.axes[a].in_row = a < down;
  } else if (row_axes(kernel.axes) == of_row) {
    order.resize(kernel.axes.size());
    for (size_t a = 0; a < order.size(); ++a) order[a] = (a + down) % order.size();
    permute_axes(kernel, order);
  } else if (row_axes(kernel.axes) != of_column) {
    return false;
  }
  merge_axes(kernel);
  return true;
}

}  // namespace vj
