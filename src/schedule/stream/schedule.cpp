#include "schedule/stream/schedule.h"

#include <cmath>

#include "schedule/access.h"
#include "schedule/cost.h"

namespace vj {
namespace {

constexpr size_t kMaxValues = 256, kMaxWords = 300, kMaxTotals = 6;
constexpr int kMaxStages = 4, kSharedBytes = 227 << 10, kMaxColumnBytes = 64;
constexpr int kOwnRegisters = 30;  // of a multiplier, beside its sums, weights and rows' values
constexpr int kRescalingRegisters = 12, kColumnsOfRegister = 16;  // the second for temporaries
// Each pair's arithmetic is written out, so a long one gets narrower tiles, which compile sooner.
constexpr double kMaxUnrolled = 4096;

// For each multiprocessor and nanosecond.
constexpr double kTensorRate = 6300, kInstructionRate = 170;
constexpr double kTileTime = 250, kTaskTime = 2500, kStartTime = 2500;
constexpr double kStarvedSlowdown = 1.2;  // if no stage is free while two are in use
constexpr double kSerialTime = 20;        // of each tile whose mixes do not overlap its arithmetic
constexpr double kLiveShare = 0.6;        // of the tiles that a mask leaves, as a guess

// Doubles and complex numbers make calls: see cuda/stream/wgmma_stream.h of the templates.
bool suits_a_stream(const Kernel& kernel, const Stream& stream) {
  const auto is_wide = [](DType dtype) { return dtype == DType::Float64 || is_complex(dtype); };
  const auto is_unsuited = [&](const Value& value) {
    const bool is_own = std::ranges::count(stream.sources, value.node, &Stream::Source::node) +
                            std::ranges::count(stream.sinks, value.node, &Stream::Sink::node) >
                        0;
    return is_wide(value.dtype) || is_wide(value.computed_in.value_or(value.dtype)) ||
           (value.code == Opcode::Load && is_own);
  };
  const auto mixes = std::ranges::count_if(stream.sinks, &Stream::Sink::is_mix);
  return kernel.values.size() <= kMaxValues && count_arguments(kernel, {}) <= kMaxWords &&
         std::ranges::none_of(kernel.values, is_unsuited) &&
         kernel.count(Opcode::Product) == std::ssize(stream.sources) &&
         stream.sources.size() <= kMaxSources && mixes <= kMaxMixes &&
         stream.sinks.size() - mixes <= kMaxTotals;
}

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

// Pairs are never numbered, but by a Position.
bool has_wide_index(Kernel kernel) {
  for (Value& value : kernel.values) {
    if (value.code == Opcode::Product) value.address = {};
  }
  std::erase_if(kernel.stores, [](const Store& store) { return store.per_element; });
  return needs_wide_index(kernel, false);
}

// Of the values that a thread keeps for each of its two rows.
int row_registers(const Kernel& kernel, const StreamValues& values) {
  std::set<int> kept;
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    if (kernel.values[v].code == Opcode::Reduce) kept.insert(v);
    for (const int input : kernel.values[v].inputs) {
      if (values.has_columns(v) && !values.has_columns(input) && values.has_rows(input))
        kept.insert(input);
    }
  }
  return 2 * static_cast<int>(kept.size());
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
  int fixed = kBoxAlignment + control_bytes(kMaxStages);
  int stage = s.columns * column_bytes;
  for (int p = 0; p < std::ssize(s.panels); ++p) {
    const bool is_of_rows = p < s.row_panels;
    (is_of_rows ? fixed : stage) +=
        panel_bytes(is_of_rows ? kTileRows : s.columns, s.panels[p].features);
  }
  s.stages = std::min((kSharedBytes - fixed) / stage, kMaxStages);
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
      (std::hypot(2 * pairs * s.terms() / kTensorRate, pairs * instructions / kInstructionRate) +
       kTileTime + (s.overlaps || s.mixes.empty() ? 0 : kSerialTime)) *
      (s.stages == 2 && !s.mixes.empty() ? kStarvedSlowdown : 1);
  const double tiles =
      static_cast<double>(ceil_div(sizes.columns, s.columns)) * (s.mask ? kLiveShare : 1);
  return kStartTime * (s.mask ? 2 : 1) +
         static_cast<double>(ceil_div(tasks_of(sizes), target.processors)) *
             (kTaskTime + tiles * tile);
}

}  // namespace

int StreamSchedule::terms() const {
  int count = 0;
  for (const auto& source : sources) count += panels[source.first].features;
  for (const int panel : mixes) count += panels[panel].features;
  return count;
}

std::optional<StreamSchedule> schedule_stream(const Kernel& kernel, const Stream& stream,
                                              const Graph& graph, const Target& target, int rank) {
  if (!suits_a_stream(kernel, stream)) return std::nullopt;
  StreamValues values(kernel, stream.sizes);
  std::optional<Rescaling> rescaling = find_rescaling(kernel, values);
  if (!rescaling) return std::nullopt;
  choose_shortcuts(values, kernel, stream, rescaling->peak);
  StreamSchedule s{values, std::move(*rescaling)};
  number_panels(s, kernel, stream, graph);
  s.wide_index = has_wide_index(kernel);
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Opcode code = kernel.values[v].code;
    s.loads_pairs |= (code == Opcode::Load || code == Opcode::Check) && values.has_columns(v) &&
                     !values.is_of_column(v);
  }

  const auto terms =
      map_to_vector(kernel.stores, [&](auto& store) { return term_of(kernel, store); });
  s.staged = staged_values(kernel, values, terms);
  int column_bytes = 0;  // at most, with padding
  for (const int v : s.staged)
    column_bytes = std::max(column_bytes, std::max(kernel.values[v].bytes(), 4));
  column_bytes *= static_cast<int>(s.staged.size());
  if (column_bytes > kMaxColumnBytes) return std::nullopt;

  const double all = pair_instructions(kernel, values, values_below(kernel, terms)) +
                     static_cast<double>(terms.size());
  s.mask = find_mask(kernel, values, std::max(all, 2 * s.terms() / kTensorRate * kInstructionRate));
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
          (columns > kColumnUnit && all * columns / 2 > kMaxUnrolled) ||
          registers_of(s) + row_registers(kernel, values) > kStreamRegisters ||
          !choose_stages(s, column_bytes))
        continue;
      s.time = time_of(s, stream.sizes, instructions, target);
      candidates.push_back(s);
    }
  }
  if (candidates.empty()) return std::nullopt;
  std::ranges::stable_sort(candidates, {}, &StreamSchedule::time);
  StreamSchedule& chosen = candidates[rank % candidates.size()];
  chosen.candidates = static_cast<int>(candidates.size());
  return std::move(chosen);
}

std::vector<Decision> describe(const StreamSchedule& s, const Stream& stream) {
  const auto names = [](const std::vector<int>& values) {
    return map_to_vector(values, [](int v) { return strf("v{}", v); });
  };
  return {{"batch", stream.sizes.batch},
          {"m", stream.sizes.rows},
          {"n", stream.sizes.columns},
          {"k", int64_t{s.terms()}},
          {"sources", std::ssize(s.sources)},
          {"mixes", std::ssize(s.mixes)},
          {"rows", int64_t{kTileRows}},
          {"columns", int64_t{s.columns}},
          {"stages", int64_t{s.stages}},
          {"overlaps", s.overlaps},
          {"rescales", s.rescaling.peak >= 0},
          {"masks", names(s.mask ? s.mask->values : std::vector<int>())},
          {"staged", names(s.staged)},
          {"estimate_ns", static_cast<int64_t>(s.time)},
          {"candidates", int64_t{s.candidates}}};
}

}  // namespace vj
