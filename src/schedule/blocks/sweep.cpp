#include "schedule/blocks/sweep.h"

#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr int kMaxSweepDepth = 512;  // bounds the recursion
constexpr int kMaxFreeCost = 4;      // in instructions

RegionCut spread(const Graph& graph, const Users& users, const LargeRegion& region, int start,
                 int axis) {
  RegionCut found{graph[start].shape[axis], {{start, {axis}}}};
  std::vector<int> reached{start};
  const auto note = [&](int n, std::optional<BlockAxis> cut) {
    const bool is_value = region.values.contains(n);
    if (cut && (cut->is_cut() || !is_value) && found.axes.emplace(n, *cut).second && is_value)
      reached.push_back(n);
  };
  for (size_t next = 0; next < reached.size(); ++next) {
    const int n = reached[next];
    const BlockAxis cut = found.axes[n];
    for (size_t i = 0; i < graph[n].inputs.size(); ++i) {
      if (region.values.contains(graph[n].inputs[i]))
        note(graph[n].inputs[i], input_axis(graph, n, i, cut, found.length));
    }
    for (const int user : users[n]) {
      const std::vector<int>& inputs = graph[user].inputs;
      const size_t i = std::ranges::find(inputs, n) - inputs.begin();
      note(user, user_axis(graph, user, i, cut, found.length));
    }
  }
  return found;
}

}  // namespace

std::set<Piece> Sweep::pieces() const {
  std::set<Piece> found(sinks.begin(), sinks.end());
  for (std::vector<Piece> left = sinks; !left.empty();) {
    const Piece piece = left.back();
    left.pop_back();
    for (const Piece& input : recipe(piece).inputs) {
      if (found.insert(input).second) left.push_back(input);
    }
  }
  return found;
}

std::vector<RegionCut> cuts_of(const Graph& graph, const Users& users, const LargeRegion& region) {
  std::vector<RegionCut> cuts;
  for (const int n : region.values) {
    for (int d = 0; d < std::ssize(graph[n].shape); ++d) {
      const auto is_same = [&](const RegionCut& cut) {
        const auto own = cut.axes.find(n);
        return cut.length == graph[n].shape[d] && own != cut.axes.end() && own->second.axis == d;
      };
      if (graph[n].shape[d] > 1 && std::ranges::none_of(cuts, is_same))
        cuts.push_back(spread(graph, users, region, n, d));
    }
  }
  return cuts;
}

Sweeper::Sweeper(const Graph& graph, const LargeRegion& region, const Extremes& extremes,
                 const std::set<int>& pending)
    : graph_(graph),
      region_(region),
      extremes_(extremes),
      pending_(pending),
      waits_(graph.size()),
      is_free_(graph.size()),
      follows_row_(graph.size()) {
  for (int n = 0; n < std::ssize(graph); ++n) {
    const GraphNode& node = graph[n];
    const auto count = [&](const std::vector<bool>& flags) {
      return std::ranges::count_if(node.inputs, [&](int input) { return flags[input]; });
    };
    const bool is_sink = region.sinks.contains(n);
    const bool is_pointwise = node.is_view() || node.kind() == Kind::Elementwise;
    waits_[n] = is_sink ? pending.contains(n) : count(waits_) > 0;
    is_free_[n] = !is_sink && has_blocks(node) && count(is_free_) == std::ssize(node.inputs) &&
                  (node.inputs.empty() || (is_pointwise && node.op->cost <= kMaxFreeCost));
    follows_row_[n] =
        is_sink ? node.kind() == Kind::Reduce : is_pointwise && count(follows_row_) > 0;
  }
}

// Where an earlier loop's extreme cannot be compared with, this one may find it again.
Sweep Sweeper::sweep(const RegionCut& cut) {
  repeats_reductions_ = has_refused_extreme_ = false;
  add_sinks(cut);
  if (has_refused_extreme_) {
    repeats_reductions_ = true;
    add_sinks(cut);
  }
  // An extreme across the blocks is best left to a later loop, which may have all of its row.
  std::vector<Piece> others = sweep_.sinks;
  std::erase_if(
      others, [&](const Piece& sink) { return sink.cut.is_summed && extremes_.shows(sink.node); });
  if (sweep_.sinks.size() < pending_.size()) sweep_.sinks = std::move(others);
  return std::move(sweep_);
}

void Sweeper::add_sinks(const RegionCut& cut) {
  sweep_ = {cut.length};
  for (const int sink : pending_) {
    const auto own = cut.axes.find(sink);
    if (own != cut.axes.end() && find({sink, own->second}, 0))
      sweep_.sinks.push_back({sink, own->second});
  }
}

// Only its sinks bring a product into a loop, or the rest of a network might follow.
const std::optional<Sweep::Recipe>& Sweeper::find(const Piece& piece, int depth) {
  if (const auto known = sweep_.recipes.find(piece); known != sweep_.recipes.end())
    return known->second;
  const int n = piece.node;
  const bool is_own = region_.values.contains(n) || region_.sinks.contains(n);
  const bool is_order = is_key_order(graph_, n);
  const bool can_read = !waits_[n] && !region_.holds(n) && !is_order;
  const bool can_compute =
      depth < kMaxSweepDepth && has_blocks(graph_[n]) &&
      (is_own || is_order ? piece.cut.axis >= 0 : graph_[n].kind() != Kind::Call);
  std::optional<Sweep::Recipe> recipe;
  if (can_compute && (!can_read || is_free_[n] || (repeats_reductions_ && follows_row_[n])))
    recipe = compute(piece, depth);
  if (can_read && !recipe) recipe = {.is_read = true, .shows_extreme = extremes_.shows(n)};
  return sweep_.recipes[piece] = std::move(recipe);
}

std::optional<Sweep::Recipe> Sweeper::compute(const Piece& piece, int depth) {
  const int n = piece.node;
  const auto refuse = [&] {
    if (sweep_.obstacle < 0) sweep_.obstacle = n;
    return std::nullopt;
  };
  Sweep::Recipe recipe;
  std::vector<bool> shows;
  for (size_t i = 0; i < graph_[n].inputs.size(); ++i) {
    const std::optional<BlockAxis> cut = input_axis(graph_, n, i, piece.cut, sweep_.length);
    if (!cut) return refuse();
    const auto& input =
        find(recipe.inputs.emplace_back(Piece{graph_[n].inputs[i], *cut}), depth + 1);
    if (!input) return refuse();
    shows.push_back(input->shows_extreme);
  }
  recipe.shows_extreme = extremes_.passes_on(n, shows);
  recipe.compares_extreme =
      region_.values.contains(n) && std::ranges::count(shows, true) > 0 && !extremes_.is_smooth(n);
  if (!recipe.compares_extreme || extremes_.short_sums()) return recipe;
  has_refused_extreme_ = true;
  return refuse();
}

}  // namespace vj
