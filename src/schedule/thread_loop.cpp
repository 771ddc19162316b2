#include "schedule/thread_loop.h"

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
// A CPU's thread looks for an interrupt only between items.
constexpr int64_t kMaxValuesOfCpuItem = int64_t{1} << 28;

constexpr Op kItemView{"view", Kind::View};

bool is_small_product(const Graph& graph, const GraphNode& node) {
  return is_matrix_product(node) && is_float(node.dtype) && size_of(node.dtype) >= 4 &&
         graph[node.inputs[0]].dtype == node.dtype && graph[node.inputs[0]].shape[2] <= kMaxInItem;
}

bool suits_a_thread(const Graph& graph, const GraphNode& node) {
  switch (node.kind()) {
    case Kind::Reduce:
      return node.op->state.bytes == 0 && graph[node.inputs[0]].size() <= kMaxInItem * node.size();
    case Kind::Call:
      return is_small_product(graph, node);
    case Kind::Scan:
    case Kind::Scatter:
    case Kind::Result:
      return false;
    default:
      return true;
  }
}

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
  ThreadLoopFinder(StepLoop loop, const std::vector<bool>& wanted,
                   std::span<const CallOperand> operands, bool tests_items)
      : loop_(std::move(loop)),
        graph_(loop_.body),
        wanted_(wanted),
        operands_(operands),
        tests_items_(tests_items),
        written_(map_to_vector(loop_.carries, &StepLoop::Carry::after)) {
    std::ranges::copy(loop_.rows, std::back_inserter(written_));
  }

  std::optional<ThreadLoop> run() && {
    if (!std::ranges::all_of(graph_,
                             [&](const auto& node) { return suits_a_thread(graph_, node); }))
      return std::nullopt;
    for (int n = static_cast<int>(graph_.size()) - 1; n >= 0; --n) {
      if (graph_[n].kind() != Kind::Call) continue;
      const int total = add_sum(graph_, add_terms(graph_, n), {2});
      graph_[n].op = &kReshape, graph_[n].inputs = {total}, graph_[n].attributes = {};
    }
    const auto size = [&](int n) { return n < 0 ? 0 : graph_[n].size(); };
    std::set<int64_t, std::greater<>> counts;
    for (const ItemSplit& split : splits_of(graph_[std::ranges::max(written_, {}, size)].shape))
      counts.insert(split.items);
    for (const int64_t items : counts) {
      if (std::optional<ThreadLoop> found = with_items(items)) return found;
    }
    return std::nullopt;
  }

 private:
  bool is_carry(size_t index) const { return index < loop_.carries.size(); }

  // Each thread has all of a small array that has no such items, as it has a count of the steps.
  std::optional<ThreadLoop> with_items(int64_t items) {
    ThreadLoop found{{}, loop_.length, loop_.reverse};
    Region region{{{{items}}}, {}};
    std::set<int> shared;
    for (size_t i = 0; i < written_.size(); ++i) {
      const int n = written_[i];
      if (n < 0) continue;
      const std::vector<ItemSplit> splits = splits_of(graph_[n].shape);
      const auto own = std::ranges::find(splits, items, &ItemSplit::items);
      const bool is_shared = own == splits.end();
      if (is_shared &&
          (graph_[n].size() > kMaxInItem || (tests_items_ && is_carry(i) && wanted_[i])))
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
      if (!is_carry(c)) continue;
      int& before = loop_.carries[c].before;
      if (before < 0) before = add_node(graph_, kItemView, store.dtype, {}, {});
      found.first_values[before] = c;
      const auto load = std::ranges::find_if(kernel.values, [&](const Value& value) {
        return value.is_direct_load() && value.node == before && value.address == store.address;
      });
      const auto v = static_cast<int>(load - kernel.values.begin());
      if (load == kernel.values.end())
        kernel.values.push_back({Opcode::Load, store.dtype, nullptr, before, {}, store.address});
      found.carried[v] = s, loads[c].push_back(v);
      if (wanted_[c]) found.final_stores.insert(s);
    }
    for (int v = 0; v < std::ssize(kernel.values); ++v) {
      const Value& value = kernel.values[v];
      if (value.code == Opcode::Load && found.first_values.contains(value.node) &&
          !found.carried.contains(v))
        return false;
    }
    if (!loop_.condition) return true;
    const auto [goes_on, position, active] = *loop_.condition;
    const std::vector<int>& flags = loads.at(tests_items_ ? active : goes_on);
    found.goes_on = flags.front(), found.position = loads.at(position).front();
    found.tests_items = tests_items_;
    return flags.size() == 1;
  }

  void add_position(ThreadLoop& found) const {
    Kernel& kernel = found.kernel;
    kernel.axes.insert(kernel.axes.begin(), {std::max<int64_t>(loop_.length, 1), true});
    for (Address* address : kernel.addresses()) address->steps.insert(address->steps.begin(), 0);
    for (size_t r = 0; r < loop_.reads.size(); ++r) {
      for (Value& value : kernel.values) {
        if (loop_.reads[r].is_sliced && value.code == Opcode::Load &&
            value.node == loop_.reads[r].node)
          value.address.steps[0] = operands_[loop_.operand_of_read(r)].strides[0];
      }
    }
    for (Store& store : kernel.stores) {
      const size_t index = found.results.at(store.node);
      if (!is_carry(index)) store.address.steps[0] = padded_row(graph_[written_[index]]);
    }
  }

  StepLoop loop_;
  Graph& graph_;
  const std::vector<bool>& wanted_;
  std::span<const CallOperand> operands_;
  bool tests_items_;
  std::vector<int> written_;  // by Result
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

std::optional<ThreadLoop> find_thread_loop(const StepLoop& loop, const std::vector<bool>& wanted,
                                           std::span<const CallOperand> operands,
                                           const Target& target) {
  const bool tests_items = loop.condition && loop.condition->active >= 0;
  std::optional<ThreadLoop> found =
      ThreadLoopFinder(pruned(loop, wanted, tests_items), wanted, operands, tests_items).run();
  if (!found) return std::nullopt;
  const auto values = static_cast<int>(found->kernel.values.size());
  if (!target.is_cuda()) {
    const bool is_short = loop.length != kUnbounded && loop.length <= kMaxValuesOfCpuItem / values;
    return is_short ? found : std::nullopt;
  }
  const int fetched = bytes_loaded(found->kernel, true);
  if (bytes_loaded(found->kernel, false) + fetched > kMaxItemBytes) return std::nullopt;
  if (fetched > 0 && !loop.condition) {
    found->steps_at_once = static_cast<int>(floor_pow2(std::clamp(
        std::min(kMaxValuesAtOnce / values, kMaxBytesAtOnce / fetched), 1, kMaxStepsAtOnce)));
  }
  return found;
}

std::vector<Decision> describe(const ThreadLoop& loop) {
  const auto names =
      map_to_vector(loop.carried, [](const auto& carry) { return strf("v{}", carry.first); });
  std::vector<Decision> decisions{{"items", loop.items()},
                                  {"carried", names},
                                  {"conditional", loop.goes_on >= 0},
                                  {"steps_at_once", int64_t{loop.steps_at_once}}};
  if (loop.length != kUnbounded) decisions.push_back({"steps", loop.length});
  return decisions;
}

}  // namespace vj
