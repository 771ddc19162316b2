#include <cmath>

#include "schedule/cuda/product_tiles.h"
#include "schedule/stream/candidates.h"

namespace vj {
namespace {

constexpr int kMaxTotals = 6;
constexpr int kMaxPanelStages = 4, kSharedBytes = 227 << 10, kMaxColumnBytes = 64;
constexpr int kOwnRegisters = 30;  // of a multiplier, beside its sums, weights and rows' values
constexpr int kRescalingRegisters = 12, kColumnsOfRegister = 16;  // the second for temporaries
// Each pair's arithmetic is written out, so a long one gets narrower tiles, which compile sooner.
constexpr double kMaxTileInstructions = 4096;

// For each multiprocessor and nanosecond.
constexpr double kTensorRate = 6300, kPairRate = 170;
constexpr double kTurnTime = 250, kTaskTime = 2500, kStreamStartTime = 2500;
constexpr double kStarvedSlowdown = 1.35;  // with two stages, which leave loads too little time
constexpr double kSerialTime = 20;         // of each tile whose mixes do not overlap its arithmetic
constexpr double kLiveShare = 0.6;         // of the tiles that a mask leaves, as a guess

void number_panels(StreamSchedule& s, const Kernel& kernel, const Stream& stream,
                   const Graph& graph) {
  const auto number = [&](int node, int first) {
    const auto found = std::ranges::find(s.panels.begin() + first, s.panels.end(), node,
                                         &StreamSchedule::Panel::node);
    const auto at = static_cast<int>(found - s.panels.begin());
    if (found == s.panels.end())
      s.panels.push_back({node, static_cast<int>(graph[node].shape.back())});
    return at;
  };
  std::vector<int> of_columns;
  for (const Value& value : kernel.values) {
    if (value.code != Opcode::Product) continue;
    const Stream::Source& source = stream.sources[value.field / 2];
    const bool is_transposed = value.field % 2 != 0;
    if (s.sources.empty()) s.is_transposed = is_transposed;
    s.sources.emplace_back(number(is_transposed ? source.right : source.left, 0), 0);
    of_columns.push_back(is_transposed ? source.left : source.right);
  }
  s.row_panels = static_cast<int>(s.panels.size());
  for (size_t i = 0; i < s.sources.size(); ++i)
    s.sources[i].second = number(of_columns[i], s.row_panels);
  for (const Stream::Sink& sink : stream.sinks) {
    if (sink.is_mix()) s.mixes.push_back(number(sink.panel, s.row_panels));
  }
}

int registers_of(const StreamSchedule& s) {
  const auto sources = static_cast<int>(s.sources.size()), mixes = static_cast<int>(s.mixes.size());
  int registers =
      s.overlaps ? (2 * std::max(sources, mixes) + mixes) * s.columns / 4 : sources * s.columns / 2;
  for (const int panel : s.mixes) registers += summed_features(s.panels[panel].features) / 2;
  registers += sources * s.columns / kColumnsOfRegister;
  return registers + kOwnRegisters + (s.rescaling.peak >= 0 ? kRescalingRegisters : 0);
}

// False if too few fit.
bool choose_stages(StreamSchedule& s, int column_bytes) {
  int fixed = kBoxAlignment + control_bytes(kMaxPanelStages);
  int stage = s.columns * column_bytes;
  for (int p = 0; p < std::ssize(s.panels); ++p) {
    const bool is_of_rows = p < s.row_panels;
    (is_of_rows ? fixed : stage) +=
        panel_bytes(is_of_rows ? kTileRows : s.columns, s.panels[p].features);
  }
  s.stages = std::min((kSharedBytes - fixed) / stage, kMaxPanelStages);
  s.shared_bytes = fixed + s.stages * stage;
  return s.stages >= (s.overlaps ? 3 : 2);
}

void find_scale(StreamSchedule& s, const Kernel& kernel) {
  int v = s.rescaling.score;
  if (v < 0) return;
  while (s.mask && algebra_of(kernel.values[v]) == Algebra::Where) {
    const std::vector<int>& inputs = kernel.values[v].inputs;
    const auto settled =
        std::ranges::find(s.mask->in_full, inputs[0], &std::pair<int, bool>::first);
    if (settled == s.mask->in_full.end()) return;
    v = inputs[settled->second ? 1 : 2];
  }
  const Value& value = kernel.values[v];
  const auto is_scale = [&](int i) { return s.values[value.inputs[i]].axes == 0; };
  if (value.dtype != DType::Float32 || value.computed_in != DType::Float32) return;
  if ((multiplies(value) || (divides(value) && s.values[v].has_shortcut)) && is_scale(1)) {
    s.unscaled = value.inputs[0], s.scaled = v;
  } else if (multiplies(value) && is_scale(0)) {
    s.unscaled = value.inputs[1], s.scaled = v;
  }
}

int64_t tasks_of(const Stream::Sizes& sizes) {
  return sizes.batch * ceil_div(sizes.rows, kTileRows);
}

double time_of(const StreamSchedule& s, const Stream::Sizes& sizes, double instructions,
               const Target& target) {
  const double pairs = kTileRows * s.columns;
  const double tile =
      (std::hypot(2 * pairs * s.terms() / kTensorRate, pairs * instructions / kPairRate) +
       kTurnTime + (s.overlaps || s.mixes.empty() ? 0 : kSerialTime)) *
      (s.stages == 2 ? kStarvedSlowdown : 1);
  const double tiles =
      static_cast<double>(ceil_div(sizes.columns, s.columns)) * (s.mask ? kLiveShare : 1);
  return kStreamStartTime * (s.mask ? 2 : 1) +
         static_cast<double>(ceil_div(tasks_of(sizes), target.processors)) *
             (kTaskTime + tiles * tile);
}

}  // namespace

std::vector<StreamSchedule> wgmma_candidates(StreamSchedule s, const Kernel& kernel,
                                             const Stream& stream, const Graph& graph,
                                             const Target& target) {
  const StreamValues& values = s.values;
  const std::vector<int> terms = terms_of(kernel);
  const int column_bytes = struct_bytes(kernel, s.staged);
  number_panels(s, kernel, stream, graph);
  if (may_make_calls(kernel) || s.sources.size() > kMaxSources || s.mixes.size() > kMaxMixes ||
      kernel.count(Opcode::Reduce) > kMaxTotals || column_bytes > kMaxColumnBytes)
    return {};
  const double all = pair_instructions(kernel, values, values_below(kernel, terms)) +
                     static_cast<double>(terms.size());
  s.mask = find_mask(kernel, values, std::max(all, 2 * s.terms() / kTensorRate * kPairRate));
  const auto is_settled = [&](int v) {
    return s.mask && std::ranges::count(s.mask->in_full, v, &std::pair<int, bool>::first) > 0;
  };
  const double instructions =
      pair_instructions(kernel, values, values_below(kernel, terms, is_settled));

  find_scale(s, kernel);
  s.blocks = std::min<int64_t>(tasks_of(stream.sizes), target.processors);

  std::vector<StreamSchedule> candidates;
  for (const int columns : {128, 64, 32}) {
    for (const bool overlaps : {true, false}) {
      s.columns = columns, s.overlaps = overlaps;
      if ((overlaps && s.mixes.empty()) ||
          (columns > kColumnUnit && all * columns / 2 > kMaxTileInstructions) ||
          registers_of(s) + 2 * row_values(kernel, values) > kStreamRegisters ||
          !choose_stages(s, column_bytes))
        continue;
      s.time = time_of(s, stream.sizes, instructions, target);
      candidates.push_back(s);
    }
  }
  return candidates;
}

}  // namespace vj
