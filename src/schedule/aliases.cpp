#include "schedule/aliases.h"

#include <algorithm>

#include "ir/address.h"

namespace vj {
namespace {

constexpr int kMaxViews = 128;  // in a row, that are looked through

// Follows views down from `view`, and gives each node whose memory it could be strides over.
template <class F>
void for_each_alias(const Graph& graph, int view, F f) {
  const Shape& shape = graph[view].shape;
  std::optional<Layout> layout = Layout{0, row_major_strides(shape)};
  for (int base = view, steps = 0; graph[base].is_view() && steps < kMaxViews; ++steps) {
    layout = compose(shape, *layout, graph[base].shape, view_map(graph[base]));
    base = graph[base].inputs[0];
    if (layout && graph[base].is_input)
      layout = compose(shape, *layout, graph[base].shape, {0, graph[base].strides});
    if (!layout) return;
    f(Alias{base, *layout});
  }
}

// The alias whose base is not itself a view.
std::optional<Alias> find_alias(const Graph& graph, int view) {
  std::optional<Alias> found;
  for_each_alias(graph, view, [&](Alias alias) {
    if (!graph[alias.base].is_view()) found = std::move(alias);
  });
  return found;
}

void set_alias(Roles& roles, int view, Alias alias) {
  store(roles[alias.base], true);
  roles[view].alias = std::move(alias);
}

bool is_aligned(const GraphNode& operand, const GraphNode& base, const Layout& layout) {
  int64_t steps = layout.offset;
  for (size_t d = 0; d < operand.shape.size(); ++d)
    steps |= operand.shape[d] == 1 || layout.strides[d] == 1 ? 0 : layout.strides[d];
  return (steps * size_of(operand.dtype) | base.alignment) % kVectorBytes == 0;
}

// Follows views up from the array in memory that lies beneath them. That finds more than
// for_each_alias where a reshape joins axes which are neighbours only in memory.
std::optional<Alias> alias_from_below(const Graph& graph, const Roles& roles, int view) {
  SmallVector<int, 8> views;
  int base = view;
  for (; graph[base].is_view() && std::ssize(views) < kMaxViews; base = graph[base].inputs[0])
    views.push_back(base);
  if (!arrives_in_memory(graph[base], roles[base])) return std::nullopt;
  std::optional<Layout> layout =
      Layout{0, graph[base].is_input ? graph[base].strides : row_major_strides(graph[base].shape)};
  for (size_t i = views.size(); layout && i-- > 0;) {
    const GraphNode& node = graph[views[i]];
    layout = compose(node.shape, view_map(node), graph[node.inputs[0]].shape, *layout);
  }
  return layout ? std::optional(Alias{base, std::move(*layout)}) : std::nullopt;
}

// The `values` of a view's axes, in the order that `layout` has those in memory.
Dims in_memory_order(const Dims& values, const Layout& layout) {
  Dims order = all_axes(values.size());
  std::ranges::stable_sort(order, std::greater(), [&](int64_t d) { return layout.strides[d]; });
  for (int64_t& d : order) d = values[d];
  return order;
}

bool is_reordering(const GraphNode& view, const GraphNode& base, const Layout& layout) {
  return base.size() == view.size() && base.size() > 0 &&
         is_row_major(in_memory_order(view.shape, layout), in_memory_order(layout.strides, layout));
}

// If a view only reorders a computed array's elements: that array, and the strides with which it
// would lie in memory as the view does when it is row-major.
std::optional<Alias> reordered_by(const Graph& graph, const Roles& roles, int view) {
  const std::optional<Alias> alias = find_alias(graph, view);
  if (!alias) return std::nullopt;
  const GraphNode &node = graph[view], &base = graph[alias->base];
  const Role& role = roles[alias->base];
  if (arrives_in_memory(base, role) || role.row_major || !is_reordering(node, base, alias->layout))
    return std::nullopt;
  std::optional<Layout> layout = compose(
      base.shape, {0, row_major_strides(base.shape)}, in_memory_order(node.shape, alias->layout),
      {0, in_memory_order(row_major_strides(node.shape), alias->layout)});
  if (!layout || (!role.preferred.empty() && role.preferred != layout->strides))
    return std::nullopt;
  return Alias{alias->base, std::move(*layout)};
}

// Whether a view of all of its base moves whole axes, and so is strides over any layout of that.
bool moves_axes(const GraphNode& view, const GraphNode& base, const Layout& layout) {
  Shape apart = base.shape;
  for (int64_t& size : apart) ++size;  // so that no two axes lie as one
  return !is_row_major(view.shape, layout.strides) && is_reordering(view, base, layout) &&
         compose(view.shape, layout, base.shape, {0, row_major_strides(apart)});
}

}  // namespace

// Where strides cannot reach an array, the deepest view that they can reach is stored. So one copy
// serves a product and its gradients, whichever way round they read it. If that view only reorders
// the array, then the array is stored, in the view's order. So all that lies between two
// convolutions has its channels last.
void place_operand(const Graph& graph, const GraphNode& call, int operand, Roles& roles) {
  const GraphNode& node = graph[operand];
  if (is_scalar_constant(node)) return;
  if (node.is_input) return ensure(call.op->accepts(node.shape, node.strides), "a usable operand");
  ensure(node.is_view(), "each operand of a call to be a view of its own");
  if (roles[operand].stored) return;
  std::optional<Alias> alias;
  const auto consider = [&](Alias deeper) {
    const GraphNode& base = graph[deeper.base];
    const bool aligns = is_aligned(node, base, deeper.layout);
    const bool is_padded = aligns && base.kind() == Kind::Insert && base.size() <= 2 * node.size();
    if (call.op->accepts(node.shape, deeper.layout.strides) && !roles[deeper.base].alias &&
        (aligns || !call.op->needs_alignment) &&
        (arrives_in_memory(base, roles[deeper.base]) || base.size() <= node.size() || is_padded))
      alias = std::move(deeper);
  };
  for_each_alias(graph, operand, consider);
  if (!alias || graph[alias->base].is_view()) {
    if (std::optional<Alias> below = alias_from_below(graph, roles, operand))
      consider(std::move(*below));
  }
  const Alias stored = alias.value_or(Alias{operand, {0, row_major_strides(node.shape)}});
  if (std::optional<Alias> source = reordered_by(graph, roles, stored.base)) {
    store(roles[source->base], false);
    roles[source->base].preferred = std::move(source->layout.strides);
    roles[operand].alias = {source->base, stored.layout, Alias::Holds::IfPreferred};
  } else if (alias) {
    set_alias(roles, operand, stored);
  } else {
    store(roles[operand], true);
  }
}

// An array is stored in place of a view that moves its axes, since the kernel that computes it
// would see the view's elements in another order.
void place_output(const Graph& graph, int output, Roles& roles) {
  if (roles[output].stored) return;
  if (std::optional<Alias> alias = find_alias(graph, output)) {
    const GraphNode& base = graph[alias->base];
    Role& role = roles[alias->base];
    if (!arrives_in_memory(base, role) && moves_axes(graph[output], base, alias->layout)) {
      store(role, false);
      roles[output].alias = {alias->base, std::move(alias->layout), Alias::Holds::InPositions};
      return;
    }
    const bool is_whole_result = (base.kind() == Kind::Reduce || is_fusing_call(base)) &&
                                 base.size() == graph[output].size();
    if (base.is_input || (role.preferred.empty() && (role.stored || is_whole_result)))
      return set_alias(roles, output, std::move(*alias));
  }
  store(roles[output], false);
}

// Giving such a view its value costs nothing, and lets go of its history.
void alias_kept_views(const Graph& graph, Roles& roles) {
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (!graph[n].wanted_again || !graph[n].is_view() || roles[n].is_root || roles[n].alias)
      continue;
    std::optional<Alias> alias = find_alias(graph, n);
    if (alias && (graph[alias->base].is_input ||
                  (roles[alias->base].stored && roles[alias->base].row_major))) {
      roles[n].alias = std::move(alias);
    }
  }
}

}  // namespace vj
