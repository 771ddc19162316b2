#include "schedule/loops/block_loop.h"

#include "ir/lower.h"
#include "ir/print.h"
#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr int64_t kMaxLoopSharedBytes = 46 << 10;
constexpr int64_t kMaxInlinedRow = 4;         // a longer reduction is a phase
constexpr int64_t kMaxReusedElements = 2048;  // of an item's array that could be computed again
constexpr size_t kMaxPhases = 96, kMaxBlockLoopNodes = 1200, kMaxPhaseValues = 600;
constexpr int kMaxLoopBlock = 1024, kWorkOfThread = 32;  // in values
constexpr int kSectorElements = 8;

// In nanoseconds, and values for each of those: of a block here, and of a multiprocessor in the
// kernels that a step would otherwise launch.
constexpr double kPhaseTime = 60, kStepLaunchTime = 2500, kConditionTime = 6000;
constexpr double kBlockRate = 70, kLaunchedRate = 300;
constexpr int kMaxCountedLaunches = 5;
constexpr int64_t kMaxCpuStepWork = 1 << 14;  // more is quicker with vectors and BLAS

int64_t first_axis(const Shape& shape) {
  const auto first = std::ranges::find_if(shape, [](int64_t size) { return size > 1; });
  return first == shape.end() ? 1 : *first;
}

class BlockLoopFinder {
 public:
  BlockLoopFinder(FusedBody body, int64_t items)
      : body_(std::move(body)), graph_(body_.loop.body), found_{body_.described(), items} {}

  std::optional<BlockLoop> run() && {
    for (size_t i = 0; i < body_.written.size(); ++i) {
      if (body_.written[i] >= 0) add_result(i);
    }
    has_array_ = map_to_vector(graph_, &GraphNode::is_input);
    const std::vector<int> stored = choose_arrays();
    int64_t bytes = 0;
    for (const auto& [n, array] : found_.arrays)
      bytes +=
          found_.rows.contains(n) ? 0 : round_up(array.size * size_of(array.dtype), kVectorBytes);
    if (bytes > kMaxLoopSharedBytes || stored.size() > kMaxPhases || !add_condition() ||
        !std::ranges::all_of(stored, [&](int n) { return add_phase(n); }))
      return std::nullopt;
    share_out();
    return std::move(found_);
  }

 private:
  const BlockLoop::Array& add_array(int n) {
    const int64_t size = graph_[n].size(), items = found_.items;
    const bool is_common = size % items != 0;
    return found_.arrays[n] = {graph_[n].dtype, is_common ? size : size / items, is_common};
  }

  void add_result(size_t i) {
    const int value = body_.written[i];
    const int n = add_node(graph_, kReshape, graph_[value].dtype, graph_[value].shape, {value});
    add_array(n);
    found_.results[n] = i;
    if (!body_.is_carry(i)) {
      found_.rows[n] = body_.step_of_rows(i);
      return;
    }
    const int before = body_.before(i);
    add_array(before);
    found_.first_values[before] = i, found_.next_carries[n] = before;
    if (body_.wanted[i]) found_.final_carries.insert(n);
  }

  bool add_condition() {
    if (!body_.loop.condition) return true;
    found_.goes_on = body_.before(body_.tested_carry());
    found_.position = body_.loop.carries[body_.loop.condition->position].before;
    const auto is_common = [&](int n) { return found_.arrays.at(n).is_common; };
    return found_.arrays.at(found_.goes_on).size == 1 &&
           (!found_.tests_items || std::ranges::none_of(found_.final_carries, is_common));
  }

  void add_in_order(int n, std::vector<bool>& seen, std::vector<int>& order) const {
    if (seen[n]) return;
    seen[n] = true;
    for (const int input : graph_[n].inputs) add_in_order(input, seen, order);
    order.push_back(n);
  }

  // The results, long reductions, and what would otherwise be computed several times, in a view
  // that has the items first. Each comes
  // after those that it reads.
  std::vector<int> choose_arrays() {
    std::vector<bool> seen(graph_.size()), is_computed(graph_.size()), is_loaded = has_array_;
    std::vector<int> order, stored;
    for (const auto& [n, index] : found_.results) add_in_order(n, seen, order);
    std::vector<int64_t> reads(graph_.size());  // of its elements
    std::vector<std::vector<int>> users(graph_.size());
    for (auto n = order.rbegin(); n != order.rend(); ++n) {
      const GraphNode& node = graph_[*n];
      const int64_t each = node.is_view() ? std::max(reads[*n], node.size()) : node.size();
      for (const int input : node.inputs) {
        const bool reads_all = node.kind() == Kind::Reduce || node.kind() == Kind::Insert;
        users[input].push_back(*n);
        reads[input] += reads_all ? graph_[input].size() : each;
      }
    }
    for (const int n : order) {
      const GraphNode& node = graph_[n];
      is_loaded[n] = is_loaded[n] ||
                     std::ranges::any_of(node.inputs, [&](int input) { return is_loaded[input]; });
      is_computed[n] =
          node.is_view() ? is_computed[node.inputs[0]] : !node.is_input && is_loaded[n];
      const bool is_rearranged = first_axis(node.shape) != found_.items && users[n].size() == 1 &&
                                 graph_[users[n][0]].is_view() &&
                                 graph_[users[n][0]].size() == node.size() &&
                                 !found_.results.contains(users[n][0]);
      const bool is_reused = is_computed[n] && !is_rearranged && reads[n] > node.size() &&
                             node.size() <= kMaxReusedElements * found_.items;
      if (!is_reused && !is_long_reduction(n) && !found_.results.contains(n)) continue;
      is_computed[n] = false;
      add_array(n);
      stored.push_back(n);
    }
    return stored;
  }

  bool is_long_reduction(int n) const {
    const GraphNode& node = graph_[n];
    return node.kind() == Kind::Reduce &&
           graph_[node.inputs[0]].size() > kMaxInlinedRow * node.size();
  }

  // Its own elements, or its terms, with as few axes as possible.
  Axes axes_of_phase(int n) const {
    if (!is_long_reduction(n)) return {{graph_[n].size()}};
    const Shape& shape = graph_[graph_[n].inputs[0]].shape;
    Axes axes{{1}};
    for (size_t d = 0; d < shape.size(); ++d) {
      const bool in_row = graph_[n].shape[d] != shape[d];
      if (shape[d] > 1 && in_row != axes.back().in_row) axes.push_back({1, in_row});
      axes.back().size *= shape[d];
    }
    return axes;
  }

  bool add_phase(int n) {
    const int64_t items = found_.arrays.at(n).is_common ? 1 : found_.items;
    Axes axes = axes_of_phase(n);
    if (axes.front().size % items != 0) return false;
    axes.front().size /= items;
    axes.insert(axes.begin(), {items});
    Dims in_row;
    for (int64_t a = 0; a < std::ssize(axes); ++a) {
      if (axes[a].in_row) in_row.push_back(a);
    }
    const int term = is_long_reduction(n) ? graph_[n].inputs[0] : n;
    const int view = add_node(graph_, kReshape, graph_[term].dtype, sizes_of(axes), {term});
    has_array_.resize(graph_.size());
    const std::vector<Dims> strides = map_to_vector(graph_, [](const GraphNode& node) {
      return node.is_input ? node.strides : row_major_strides(node.shape);
    });
    BlockLoop::Phase phase{lower_along(graph_, {has_array_, strides}, view, in_row), n,
                           in_row.empty() ? nullptr : graph_[n].op};
    has_array_[n] = true;
    Kernel& kernel = phase.kernel;
    if (kernel.axes.front().size != items || kernel.values.size() > kMaxPhaseValues ||
        point_count(kernel.axes) > INT32_MAX)
      return false;
    kernel.axes.insert(kernel.axes.begin(), {1});
    for (Address* address : kernel.addresses()) address->steps.insert(address->steps.begin(), 0);
    for (Value& value : kernel.values) {
      if (value.code != Opcode::Load) continue;
      value.address.steps[0] = body_.step_of_input(value.node);
      if (value.array_bytes > INT32_MAX || !localise(value, kernel)) return false;
      phase.waits |= unawaited_.contains(value.node);
    }
    if (phase.waits) unawaited_.clear();
    unawaited_.insert(n);
    found_.phases.push_back(std::move(phase));
    return true;
  }

  // A load of an array that the items share out must stay within the block's own part. If its
  // conditions are the same for all of them, it does so for each, since it does for the ends.
  bool localise(Value& load, const Kernel& kernel) const {
    const auto found = found_.arrays.find(load.node);
    if (found == found_.arrays.end() || found->second.is_common || found_.items == 1) return true;
    const int64_t size = found->second.size;
    if (kernel.axes[1].size == 1 || std::exchange(load.address.steps[1], 0) != size) return false;
    const auto [least, most] = bounds_of(load.address, kernel.axes);
    const auto is_alike = [&](int v) {
      const Value& condition = kernel.values[v];
      return condition.code == Opcode::Within && condition.inputs.empty() &&
             condition.address.steps[1] == 0;
    };
    return (least >= 0 && most < size) ||
           (load.address.indirections.empty() && std::ranges::all_of(load.conditions(), is_alike));
  }

  // Whether neighbouring threads had better take neighbouring terms than neighbouring rows.
  static bool runs_along_memory(const Kernel& kernel) {
    const Value* largest = nullptr;
    for (const Value& value : kernel.values) {
      if (value.code == Opcode::Load &&
          (largest == nullptr ||
           elements_within(kernel, value) > elements_within(kernel, *largest)))
        largest = &value;
    }
    for (size_t a = 2; largest != nullptr && a < kernel.axes.size(); ++a) {
      if (kernel.axes[a].in_row && std::abs(largest->address.steps[a]) == 1) return true;
    }
    return false;
  }

  static int64_t elements_within(const Kernel& kernel, const Value& load) {
    return point_count(kernel.axes, moving_axes(load.address) & ~(axis_bit(0) | axis_bit(1)));
  }

  void share_out() {
    int64_t widest = 1;
    for (const BlockLoop::Phase& phase : found_.phases) {
      int64_t values = 1;
      for (const Value& value : phase.kernel.values)
        values += value.code == Opcode::Apply      ? value.op->cost
                  : value.code == Opcode::Constant ? 0
                                                   : 1;
      const int64_t points = phase.points(), length = row_length(phase.kernel.axes);
      found_.work += points * length * values;
      widest = std::max(widest, points * std::clamp<int64_t>(length * values / kWorkOfThread, 1,
                                                             std::min<int64_t>(length, kWarp)));
    }
    found_.threads = static_cast<int>(std::clamp<int64_t>(ceil_pow2(widest), kWarp, kMaxLoopBlock));
    for (BlockLoop::Phase& phase : found_.phases) {
      const int64_t least = runs_along_memory(phase.kernel) ? kSectorElements : 1;
      phase.threads_per_row = static_cast<int>(
          floor_pow2(std::min<int64_t>({std::max(found_.threads / phase.points(), least),
                                        row_length(phase.kernel.axes), kWarp})));
    }
  }

  FusedBody body_;
  Graph& graph_;
  BlockLoop found_;
  std::vector<bool> has_array_;  // by node, so far
  std::set<int> unawaited_;      // stored since the last barrier
};

bool pays(const BlockLoop& loop, const Target& target) {
  const auto work = static_cast<double>(loop.work), items = static_cast<double>(loop.items);
  const auto reductions = std::ranges::count_if(loop.phases, &BlockLoop::Phase::monoid);
  const double own =
      kPhaseTime * static_cast<double>(loop.phases.size()) +
      work / kBlockRate * static_cast<double>(ceil_div(loop.items, target.processors));
  return own < kStepLaunchTime *
                       static_cast<double>(std::min<int64_t>(reductions + 1, kMaxCountedLaunches)) +
                   (loop.is_conditional ? kConditionTime : 0) +
                   work * items / kLaunchedRate / target.processors;
}

}  // namespace

// Either the first axis of the largest result numbers the items, or there is one.
std::optional<BlockLoop> find_block_loop(FusedBody body, const Target& target) {
  if (body.loop.body.size() > kMaxBlockLoopNodes || body.loop.length > INT32_MAX ||
      !body.write_out_products())
    return std::nullopt;
  const auto size = [&](int n) { return n < 0 ? 0 : body.loop.body[n].size(); };
  const Shape shape = body.loop.body[std::ranges::max(body.written, {}, size)].shape;
  for (const int64_t items : std::set<int64_t, std::greater<>>{first_axis(shape), 1}) {
    std::optional<BlockLoop> found = BlockLoopFinder(body, items).run();
    if (found &&
        (target.is_cuda() ? pays(*found, target)
                          : found->work * items <= kMaxCpuStepWork && body.is_short(found->work)))
      return found;
  }
  return std::nullopt;
}

std::string print(const BlockLoop& loop) {
  std::string text;
  for (const BlockLoop::Phase& phase : loop.phases) {
    const std::string value = strf("v{}", phase.kernel.values.size() - 1);
    text += strf("{}{}  store %{} = {}\n", phase.waits ? "barrier\n" : "", print(phase.kernel),
                 phase.node,
                 phase.monoid != nullptr ? strf("{}({})", phase.monoid->name, value) : value);
  }
  for (const auto& [stored, loaded] : loop.next_carries)
    text += strf("carry %{} = %{}\n", loaded, stored);
  return text;
}

std::vector<Decision> describe(const BlockLoop& loop) {
  std::vector<Decision> decisions = describe(loop, loop.items);
  decisions.push_back({"phases", std::ssize(loop.phases)});
  decisions.push_back(
      {"barriers", std::ranges::count_if(loop.phases, &BlockLoop::Phase::waits) + 1});
  return decisions;
}

}  // namespace vj
