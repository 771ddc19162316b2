#include <cmath>

#include "schedule/cost.h"
#include "schedule/cuda/product_tiles.h"
#include "schedule/stream/arrays.h"
#include "schedule/stream/candidates.h"

namespace vj {
namespace {

constexpr int kMaxTotals = 6, kMaxColumnBytes = 128;
constexpr int kRescalingRegisters = 12, kScalingRegisters = 6, kScanRegisters = 8;
constexpr double kMaxTileInstructions = 4096, kScalingInstructions = 2, kKeepingInstructions = 12;
constexpr int64_t kMaxTileSplits = 256, kLeastSplitColumns = 128;

constexpr double kLiveShare = 0.6;  // of the tiles that a condition leaves, as a guess
constexpr double kStreamStartTime = 2500, kTimeOfSplit = 60, kSlowerInFloat32 = 8;

void number_panels(StreamSchedule& s, const Kernel& kernel, const Stream& stream,
                   const Graph& graph) {
  const auto number = [&](int node, int first) {
    const auto found = std::ranges::find(s.panels.begin() + first, s.panels.end(), node,
                                         &StreamSchedule::Panel::node);
    const auto at = static_cast<int>(found - s.panels.begin());
    if (found == s.panels.end())
      s.panels.push_back(
          {node, static_cast<int>(graph[node].shape.back()), size_of(graph[node].dtype)});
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

// False unless each runs along a side of the tiles, and those that it finds go one way. Streams add
// in different orders, so no scan serves where their values must agree exactly.
bool number_scans(StreamSchedule& s, const Kernel& kernel, const Stream& stream) {
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& value = kernel.values[v];
    if (value.code != Opcode::Scan) continue;
    const Stream::Sink* own = stream.sink(value.node);
    if (value.field == kScansNeither || stream.has_exact_scores) return false;
    if (own != nullptr && (value.field != kScansRows || s.backwards == !value.reverse))
      return false;
    if (own != nullptr) s.backwards = value.reverse;
    s.scans.push_back({v, own == nullptr   ? Prefixes::Loaded
                          : own->is_stored ? Prefixes::Stored
                                           : Prefixes::Dropped});
    s.column_scans += value.field == kScansColumns ? 1 : 0;
  }
  return s.scans.size() <= kMaxScans;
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

int panels_bytes(const StreamSchedule& s, int first, int end, int positions) {
  int bytes = 0;
  for (int p = first; p < end; ++p)
    bytes += panel_bytes(positions, s.panels[p].features, s.panels[p].element_bytes);
  return bytes;
}

double live_share(const StreamSchedule& s) {
  return s.mask && !s.mask->in_full.empty() ? kLiveShare : 1;
}

// A weight that is to be scaled must be left unrounded, and cannot decay too.
bool can_scale(const StreamSchedule& s, const Kernel& kernel, const Stream& stream) {
  return std::ranges::all_of(kernel.stores, [&](const Store& store) {
    const Value& weight = kernel.values[store.value];
    return !stream.sink(store.node)->is_scaled ||
           (algebra_of(weight) == Algebra::Cast && !s.values[store.value].has_total &&
            s.values.has_columns(store.value) && !s.values.is_known(store.value) &&
            kernel.values[weight.inputs[0]].dtype == DType::Float32);
  });
}

bool suits_tiles(const StreamSchedule& s, const Kernel& kernel, const Stream& stream) {
  const auto keeps_no_float = [](const Store& store) {
    return is_kept(store) && (!is_float(store.dtype) || size_of(store.dtype) == 1);
  };
  return !may_make_calls(kernel) && s.sources.size() <= kMaxSources &&
         s.mixes.size() <= kMaxMixes && kernel.count(Opcode::Reduce) <= kMaxTotals &&
         std::ranges::count_if(kernel.stores, is_kept) <= 1 &&
         std::ranges::none_of(kernel.stores, keeps_no_float) && can_scale(s, kernel, stream);
}

std::vector<int> settled_values(const StreamSchedule& s) {
  return s.mask ? map_to_vector(s.mask->in_full, &std::pair<int, bool>::first) : std::vector<int>();
}

void choose_loads(StreamSchedule& s, const Kernel& kernel) {
  const std::vector<int> terms = terms_of(kernel), given = s.given();
  s.staged = staged_values(kernel, s.values, terms, given);
  const std::vector<bool> needed =
      values_below(kernel, terms, [&](int v) { return is_among(given, v); });
  for (int v = 0; v < std::ssize(needed); ++v) {
    const Opcode code = kernel.values[v].code;
    s.loads_pairs |= needed[v] && !is_among(given, v) &&
                     (code == Opcode::Load || code == Opcode::Check) && s.values.has_columns(v) &&
                     !s.values.is_of_column(v);
  }
}

TileWork work_of(const StreamSchedule& s, const Kernel& kernel, const Stream& stream,
                 const Target& target) {
  const std::vector<int> terms = terms_of(kernel);
  const auto scaled =
      static_cast<int>(std::ranges::count_if(stream.sinks, &Stream::Sink::is_scaled));
  const auto kept = std::ranges::find_if(kernel.stores, is_kept);
  const double others =
      scaled * kScalingInstructions + (s.kept_width > 0 ? kKeepingInstructions / s.kept_width : 0);
  return {stream,
          target,
          tile_instructions(s, kernel, terms, settled_values(s)) + others,
          tile_instructions(s, kernel, terms, {}) + others + static_cast<double>(terms.size()),
          struct_bytes(kernel, s.staged),
          2 * row_values(kernel, s.values, s.given()) + scaled * kScalingRegisters +
              static_cast<int>(s.scans.size()) * kScanRegisters +
              (s.rescaling.peak >= 0 ? kRescalingRegisters : 0),
          s.kept_width > 0 ? size_of(kept->dtype) : 0};
}

}  // namespace

bool TileWork::is_too_long(int pairs_of_thread) const {
  return written * pairs_of_thread > kMaxTileInstructions;
}

int TileWork::scan_registers(const StreamSchedule& s) const {
  const auto arrays =
      static_cast<int>(s.scans.size()) + (s.scans.empty() ? 0 : 1);  // and the scores
  return (2 * arrays + s.column_scans) * s.columns / 4;
}

int TileWork::row_bytes(const StreamSchedule& s) const {
  return panels_bytes(s, 0, s.row_panels, s.rows) +
         s.rows / 16 * fetched_bytes(s.fetch, s.columns, s.fetched_bytes);
}

int TileWork::stage_bytes(const StreamSchedule& s) const {
  return panels_bytes(s, s.row_panels, static_cast<int>(s.panels.size()), s.columns) +
         s.columns * column_bytes;
}

int64_t TileWork::tasks(const StreamSchedule& s) const {
  return stream.sizes.batch * ceil_div(stream.sizes.rows, s.rows) * s.splits;
}

double TileWork::tiles_of_task(const StreamSchedule& s) const {
  return static_cast<double>(ceil_div(stream.sizes.columns, s.columns * s.splits)) * live_share(s);
}

std::vector<int64_t> TileWork::splits_for(StreamSchedule s, int resident) const {
  if (s.backwards.has_value()) return {1};
  s.splits = 1;
  const int64_t most = std::min(kMaxTileSplits, stream.sizes.columns / kLeastSplitColumns);
  std::vector<int64_t> found{1};
  for (const int64_t waves : {1, 3}) {
    const int64_t splits = std::min(waves * resident * target.processors / tasks(s), most);
    if (splits > found.back()) found.push_back(splits);
  }
  return found;
}

double TileWork::time(const StreamSchedule& s, double busiest) const {
  const auto [batch, rows, columns] = stream.sizes;
  auto bytes = static_cast<double>(rows * columns * kept_bytes);
  for (int p = 0; p < std::ssize(s.panels); ++p) {
    bytes += s.panels[p].features * s.panels[p].element_bytes *
             (p < s.row_panels ? static_cast<double>(rows)
                               : static_cast<double>(columns) * live_share(s));
  }
  const double rate = kMemoryRate * target.processors / static_cast<double>(batch);
  const int launches = 1 + (s.mask ? 1 : 0) + (s.diagonals.empty() ? 0 : 1);
  const double own = kStreamStartTime * launches + std::max(busiest, bytes / rate);
  if (s.splits == 1) return own;
  const auto parts = static_cast<double>(2 * rows * s.splits * (s.state_bytes + 4 * s.summed()));
  return own + kStreamStartTime + kTimeOfSplit * static_cast<double>(s.splits) + parts / rate;
}

StreamCandidates tile_candidates(StreamSchedule s, const Kernel& kernel, const Stream& stream,
                                 const Graph& graph, const Target& target) {
  number_panels(s, kernel, stream, graph);
  if (!number_scans(s, kernel, stream) || !suits_tiles(s, kernel, stream)) return {};
  const std::vector<int> terms = terms_of(kernel);
  const bool is_narrow =
      std::ranges::all_of(s.panels, [](const auto& panel) { return panel.element_bytes == 2; });
  // A few rows wait for their panels, for about as long as a whole tile's would take.
  const double of_products = 2 * s.terms() / kWgmmaStreamRate * kPairRate *
                             std::max(1.0, kTileRows / static_cast<double>(stream.sizes.rows)) *
                             (is_narrow ? 1 : kSlowerInFloat32);
  const double at_most = pair_instructions(kernel, s.values, values_below(kernel, terms)) +
                         static_cast<double>(terms.size());
  s.mask = find_mask(kernel, s.values, std::max(at_most, of_products));
  find_scale(s, kernel);
  std::vector<bool> needs = values_below(
      kernel, terms, [settled = settled_values(s)](int v) { return is_among(settled, v); });
  for (const int v : settled_values(s)) needs[v] = false;
  choose_array_accesses(s, kernel, needs);

  StreamCandidates found;
  for (bool is_last = false; found.empty() && !is_last; s.fetched = -1, s.fetch = Fetch::None) {
    is_last = s.fetched < 0;
    choose_loads(s, kernel);
    const TileWork work = work_of(s, kernel, stream, target);
    if (work.column_bytes > kMaxColumnBytes) break;
    if (target.has_wgmma() && is_narrow) add_wgmma_candidates(found, s, work);
    add_warp_candidates(found, s, work);
  }
  return found;
}

}  // namespace vj
