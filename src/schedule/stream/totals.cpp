#include "schedule/stream/totals.h"

#include "ir/lower.h"
#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr size_t kMaxTermParts = 16;
constexpr int kMaxSteps = 256;  // in multiplying out a term

// A product of nodes.
struct Part {
  std::multiset<int> of_pairs;
  std::multiset<std::pair<int, bool>> of_rows = {};  // and whether each divides
  bool is_negative = false;
};

using Parts = std::vector<Part>;  // their sum

// Unset unless `whole` has all that `part` does.
std::optional<Part> without(Part whole, const Part& part) {
  const auto remove = [](auto& from, const auto& items) {
    return std::ranges::all_of(items,
                               [&](const auto& item) { return !from.extract(item).empty(); });
  };
  whole.is_negative ^= part.is_negative;
  if (!remove(whole.of_pairs, part.of_pairs) || !remove(whole.of_rows, part.of_rows))
    return std::nullopt;
  return whole;
}

class Deriver {
 public:
  Deriver(GraphEditor& editor, Pairs& pairs, Panels& panels)
      : editor_(editor), graph_(editor.graph), pairs_(pairs), panels_(panels) {}

  void run() && {
    const std::set<int> used =
        nodes_below(graph_, {pairs_.values.begin(), pairs_.values.end()}, [&](int n) {
          return pairs_.sinks.contains(n) || graph_[n].kind() == Kind::Call;
        }).arrays;
    for (const int n : editor_.in_order(pairs_.sinks)) {
      if (is_row_sum(n) && graph_[n].is_gradient && used.contains(n) && derive(n))
        pairs_.sinks.erase(n);
      earlier_.insert(n);
    }
  }

 private:
  // The sum of a part, but for what is left of it.
  struct Known {
    Part left;
    int sink, source = -1;
  };

  bool is_row_sum(int n) const {
    const GraphNode& node = graph_[n];
    return node.kind() == Kind::Reduce && node.op->algebra == Algebra::Sum &&
           node.dtype == DType::Float32 && axes_of(node) == Dims{std::ssize(node.shape) - 1};
  }

  // The node beneath any views that leave each element in its place, as padding and slicing may.
  int beneath(int n) const {
    const auto moves = [&](int other) {
      return graph_[other].is_view() || graph_[other].kind() == Kind::Insert;
    };
    while (graph_[n].is_view() && graph_[n].keeps_positions()) n = graph_[n].inputs[0];
    if (!moves(n) || !pairs_.holds(n)) return n;
    std::vector<bool> has_array(graph_.size());
    for (const int array : nodes_below(graph_, {n}, std::not_fn(moves)).arrays)
      has_array[array] = true;
    const Kernel kernel = lower_along(graph_, {has_array}, n, {});
    const Value& load = kernel.values.back();
    const bool stays = load.is_direct_load() && graph_[load.node].size() == graph_[n].size() &&
                       load.address == row_major_address(kernel.axes, every_axis(kernel.axes));
    return stays ? load.node : n;
  }

  bool is_of_rows(int n) const {
    const Shape& shape = graph_[n].shape;
    return !pairs_.holds(n) && (shape.empty() || shape.back() == 1);
  }

  // Roundings are left out. Only nodes of this `shape` are opened, so that all factors broadcast.
  Parts multiplied_out(int given, const Shape& shape, int& steps_left) const {
    if (is_of_rows(given)) return {{{}, {{given, false}}}};
    if (graph_[given].size() != element_count(shape)) return {{{given}}};
    const int n = beneath(given);
    const GraphNode& node = graph_[n];
    Parts whole{{{n}}};
    if (node.kind() != Kind::Elementwise || !pairs_.holds(n) || !is_float(node.dtype) ||
        size_of(node.dtype) == 1 || --steps_left < 0)
      return whole;
    const Algebra algebra = node.op->algebra;
    const auto open = [&](size_t i) { return multiplied_out(node.inputs[i], shape, steps_left); };
    if (algebra == Algebra::Cast && is_float(graph_[node.inputs[0]].dtype)) return open(0);
    if (node.shape != shape) return whole;
    Parts parts;
    if (algebra == Algebra::Negate || algebra == Algebra::Add || algebra == Algebra::Subtract) {
      parts = open(node.inputs.size() - 1);
      for (Part& part : parts) part.is_negative ^= algebra != Algebra::Add;
      if (algebra != Algebra::Negate) std::ranges::move(open(0), std::back_inserter(parts));
    } else if ((algebra == Algebra::Divide || algebra == Algebra::Quotient) &&
               is_of_rows(node.inputs[1])) {
      parts = open(0);
      for (Part& part : parts) part.of_rows.emplace(node.inputs[1], true);
    } else if (algebra == Algebra::Multiply || algebra == Algebra::Term) {
      const Parts left = open(0), right = open(1);
      if (left.size() > 1 && right.size() > 1) return whole;  // a square's parts would cancel
      for (const Part& other : right) {
        for (Part part : left) {
          part.of_pairs.insert(other.of_pairs.begin(), other.of_pairs.end());
          part.of_rows.insert(other.of_rows.begin(), other.of_rows.end());
          part.is_negative ^= other.is_negative;
          parts.push_back(std::move(part));
        }
      }
    }
    return parts.empty() || parts.size() > kMaxTermParts ? whole : parts;
  }

  Parts parts_of(int term, const Shape& shape) const {
    int steps_left = kMaxSteps;
    return multiplied_out(term, shape, steps_left);
  }

  // The views of a source that need a wider dtype with it. Unset if anything but a cast reads one.
  std::optional<std::vector<int>> views_of(int source) const {
    std::vector<int> views{source};
    for (size_t i = 0; graph_[source].dtype != DType::Float32 && i < views.size(); ++i) {
      for (const int user : editor_.users(views[i])) {
        const GraphNode& node = graph_[user];
        if (pairs_.sinks.contains(user) && node.is_view()) continue;  // it is rounded as it is kept
        if (node.is_view()) {
          views.push_back(user);
        } else if (node.op->algebra != Algebra::Cast || node.dtype != DType::Float32) {
          return std::nullopt;
        }
      }
    }
    return views;
  }

  bool shares_panel(int source, int mix) const {
    const GraphNode &product = graph_[source], &weights = graph_[graph_[mix].inputs[0]];
    if (!pairs_.sources.contains(source) || product.shape != weights.shape || !views_of(source))
      return false;
    const int of_source = product.inputs[1], of_mix = graph_[mix].inputs[1];
    return panels_.of(of_source, true) == panels_.of(of_mix, false);
  }

  std::optional<Known> find_known(const Part& part, int sum) const {
    const Shape shape = graph_[graph_[sum].inputs[0]].shape;
    for (const int sink : pairs_.sinks) {
      const int term = graph_[sink].inputs[0];
      const bool is_mix = graph_[sink].kind() == Kind::Call;
      const bool suits = is_mix ? pairs_.holds(term) && graph_[term].shape.back() == shape.back()
                                : is_row_sum(sink) && graph_[term].shape == shape;
      if (!suits || (!is_mix && !earlier_.contains(sink))) continue;
      const Parts own = parts_of(term, shape);
      std::optional<Part> left = own.size() == 1 ? without(part, own.front()) : std::nullopt;
      if (!left || left->of_pairs.size() != (is_mix ? 1 : 0)) continue;
      if (!is_mix) return Known{std::move(*left), sink};
      const int source = *left->of_pairs.begin();
      if (shares_panel(source, sink) && !depends_on(sink, sum))
        return Known{std::move(*left), sink, source};
    }
    return std::nullopt;
  }

  bool depends_on(int n, int other) const {
    return nodes_below(graph_, {n}, [&](int below) { return below == other; })
        .arrays.contains(other);
  }

  int add(const Op& op, Shape shape, std::vector<int> inputs) {
    return add_node(graph_, op, DType::Float32, std::move(shape), std::move(inputs));
  }

  // It stands in as a view, until its stream is made.
  int unrounded(int mix) {
    if (graph_[mix].dtype == DType::Float32) return mix;
    const Shape shape = graph_[mix].shape;
    const auto [remainder, is_new] = pairs_.remainders.try_emplace(mix);
    if (is_new) remainder->second = add_node(graph_, kReshape, graph_[mix].dtype, shape, {mix});
    return add(kAdd, shape, {mix, remainder->second});
  }

  int total_of(const Known& known, const Shape& shape) {
    if (known.source < 0) return known.sink;
    const auto [at, is_new] = dots_.try_emplace({known.sink, known.source});
    if (is_new) {
      const std::vector<int> views = views_of(known.source).value();
      for (const int n : views) editor_.change(n).dtype = DType::Float32;
      const Shape rows = graph_[known.sink].shape;
      const int mixed = unrounded(known.sink);
      const int left = graph_[known.source].inputs[0];
      const int terms = add(kTerm, rows, {left, mixed});
      at->second = add_sum(graph_, terms, {2});
    }
    return add(kReshape, shape, {at->second});
  }

  bool derive(int n) {
    const Shape shape = graph_[n].shape;
    const int term = graph_[n].inputs[0];
    std::vector<Known> all;
    for (const Part& part : parts_of(term, graph_[term].shape)) {
      std::optional<Known> known = find_known(part, n);
      if (!known) return false;
      all.push_back(std::move(*known));
    }
    int whole = -1;
    for (const Known& known : all) {
      int total = total_of(known, shape);
      for (const auto& [factor, divides] : known.left.of_rows)
        total = add(divides ? kDivide : kTerm, shape, {total, factor});
      if (known.left.is_negative) total = add(kNegative, shape, {total});
      whole = whole < 0 ? total : add(kAdd, shape, {whole, total});
    }
    editor_.redefine(n, kReshape, {whole});
    return true;
  }

  GraphEditor& editor_;
  Graph& graph_;
  Pairs& pairs_;
  Panels& panels_;
  std::set<int> earlier_;                    // sinks, than the one that is being derived
  std::map<std::pair<int, int>, int> dots_;  // by mix and source
};

}  // namespace

void derive_totals(GraphEditor& editor, Pairs& pairs, Panels& panels) {
  Deriver(editor, pairs, panels).run();
}

}  // namespace vj
