#include "schedule/loops/thread_loop.h"

#include "ir/lower.h"
#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr int64_t kMaxInItem = 32;       // elements of one array
constexpr size_t kMaxLoopValues = 2400;  // of a step
constexpr int kMaxItemBytes = 640;       // of carries and of what every step loads
// The steps that are written out, so that their slices are on their way together, may have so many
// values and load so many bytes.
constexpr int kMaxStepsAtOnce = 8, kMaxValuesAtOnce = 400, kMaxBytesAtOnce = 128;

constexpr Op kItemView{"view", Kind::View};

// An array as (outer, items, inner).
struct ItemSplit {
  int64_t outer, items, inner;
};

std::vector<ItemSplit> splits_of(const Shape& shape) {
  std::vector<ItemSplit> splits;
  const int64_t size = element_count(shape);
  int64_t outer = 1;
  for (size_t first = 0; first <= shape.size();
       outer *= first < shape.size() ? shape[first] : 1, ++first) {
    int64_t items = 1;
    for (size_t end = first; end <= shape.size();
         items *= end < shape.size() ? shape[end] : 1, ++end) {
      if (size / items <= kMaxInItem) splits.push_back({outer, items, size / items / outer});
    }
  }
  return splits;
}

class ThreadLoopFinder {
 public:
  explicit ThreadLoopFinder(FusedBody& body) : body_(body), graph_(body.loop.body) {}

  std::optional<ThreadLoop> run() && {
    const auto is_long = [&](const GraphNode& node) {
      return node.kind() == Kind::Reduce &&
             graph_[node.inputs[0]].size() > kMaxInItem * node.size();
    };
    if (!body_.write_out_products() || std::ranges::any_of(graph_, is_long)) return std::nullopt;
    const auto size = [&](int n) { return n < 0 ? 0 : graph_[n].size(); };
    std::set<int64_t, std::greater<>> counts;
    for (const ItemSplit& split :
         splits_of(graph_[std::ranges::max(body_.written, {}, size)].shape))
      counts.insert(split.items);
    for (const int64_t items : counts) {
      if (std::optional<ThreadLoop> found = with_items(items)) return found;
    }
    return std::nullopt;
  }

 private:
  // Each thread has all of a small array that has no such items, as it has a count of the steps.
  std::optional<ThreadLoop> with_items(int64_t items) {
    ThreadLoop found{body_.described()};
    Region region{{{{items}}}, {}};
    std::set<int> shared;
    for (size_t i = 0; i < body_.written.size(); ++i) {
      const int n = body_.written[i];
      if (n < 0) continue;
      const std::vector<ItemSplit> splits = splits_of(graph_[n].shape);
      const auto own = std::ranges::find(splits, items, &ItemSplit::items);
      const bool is_shared = own == splits.end();
      if (is_shared && (graph_[n].size() > kMaxInItem ||
                        (body_.tests_items && body_.is_carry(i) && body_.wanted[i])))
        return std::nullopt;
      const ItemSplit split = is_shared ? ItemSplit{1, items, graph_[n].size()} : *own;
      const int view =
          add_node(graph_, kItemView, graph_[n].dtype, {split.outer, items, split.inner}, {n});
      if (is_shared) graph_[view].attributes = ViewAttributes{0, {0, 0, 1}}, shared.insert(view);
      const Axes axes{{split.outer}, {items}, {split.inner}};
      region.parts.push_back({{axes, {split.outer, 1, split.inner}},
                              {{view, {every_axis(axes), every_axis(axes), 0}, true}}});
      found.results[view] = i;
    }
    const std::vector<bool> has_array = map_to_vector(graph_, &GraphNode::is_input);
    const std::vector<Dims> strides = map_to_vector(graph_, &GraphNode::strides);
    std::optional<Kernel> kernel =
        lower_within(graph_, {has_array, strides}, region, kMaxLoopValues);
    if (!kernel) return std::nullopt;
    found.kernel = std::move(*kernel);
    for (Store& store : found.kernel.stores) {
      if (shared.contains(store.node)) std::ranges::fill(store.address.steps, 0);
    }
    if (!match_carries(found)) return std::nullopt;
    add_position(found);
    return found;
  }

  // Each load of a carry must be of an element that its own thread stores.
  bool match_carries(ThreadLoop& found) {
    Kernel& kernel = found.kernel;
    std::map<size_t, std::vector<int>> loads;  // by carry
    for (int s = 0; s < std::ssize(kernel.stores); ++s) {
      const Store& store = kernel.stores[s];
      const size_t c = found.results.at(store.node);
      if (!body_.is_carry(c)) continue;
      const int before = body_.before(c);
      found.first_values[before] = c;
      const auto load = std::ranges::find_if(kernel.values, [&](const Value& value) {
        return value.is_direct_load() && value.node == before && value.address == store.address;
      });
      const auto v = static_cast<int>(load - kernel.values.begin());
      if (load == kernel.values.end())
        kernel.values.push_back({Opcode::Load, store.dtype, nullptr, before, {}, store.address});
      found.carried[v] = s, loads[c].push_back(v);
      if (body_.wanted[c]) found.final_stores.insert(s);
    }
    for (int v = 0; v < std::ssize(kernel.values); ++v) {
      const Value& value = kernel.values[v];
      if (value.code == Opcode::Load && found.first_values.contains(value.node) &&
          !found.carried.contains(v))
        return false;
    }
    if (!body_.loop.condition) return true;
    const std::vector<int>&flags = loads.at(body_.tested_carry()),
          &position = loads[body_.loop.condition->position];
    found.goes_on = flags.front(), found.position = position.empty() ? -1 : position.front();
    return flags.size() == 1;
  }

  void add_position(ThreadLoop& found) const {
    Kernel& kernel = found.kernel;
    kernel.axes.insert(kernel.axes.begin(), {std::max<int64_t>(body_.loop.length, 1), true});
    for (Address* address : kernel.addresses()) address->steps.insert(address->steps.begin(), 0);
    for (Value& value : kernel.values) {
      if (value.code == Opcode::Load) value.address.steps[0] = body_.step_of_input(value.node);
    }
    for (Store& store : kernel.stores) {
      const size_t index = found.results.at(store.node);
      if (!body_.is_carry(index)) store.address.steps[0] = body_.step_of_rows(index);
    }
  }

  FusedBody& body_;
  Graph& graph_;
};

int bytes_loaded(const Kernel& kernel, bool by_position) {
  int bytes = 0;
  for (const Value& value : kernel.values) {
    if (value.is_direct_load() && (value.address.steps[0] != 0) == by_position)
      bytes += std::max(value.bytes(), 4);
  }
  return bytes;
}

}  // namespace

std::optional<ThreadLoop> find_thread_loop(FusedBody body, const Target& target) {
  std::optional<ThreadLoop> found = ThreadLoopFinder(body).run();
  if (!found) return std::nullopt;
  const auto values = static_cast<int>(found->kernel.values.size());
  if (!target.is_cuda()) return body.is_short(values) ? found : std::nullopt;
  const int fetched = bytes_loaded(found->kernel, true);
  if (bytes_loaded(found->kernel, false) + fetched > kMaxItemBytes) return std::nullopt;
  if (fetched > 0 && !body.loop.condition) {
    found->steps_at_once = static_cast<int>(floor_pow2(std::clamp(
        std::min(kMaxValuesAtOnce / values, kMaxBytesAtOnce / fetched), 1, kMaxStepsAtOnce)));
  }
  return found;
}

std::vector<Decision> describe(const ThreadLoop& loop) {
  const auto names =
      map_to_vector(loop.carried, [](const auto& carry) { return strf("v{}", carry.first); });
  std::vector<Decision> decisions = describe(loop, loop.items());
  decisions.insert(decisions.end(),
                   {{"carried", names}, {"steps_at_once", int64_t{loop.steps_at_once}}});
  return decisions;
}

}  // namespace vj
