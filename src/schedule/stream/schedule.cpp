#include "schedule/stream/schedule.h"

#include "schedule/access.h"
#include "schedule/stream/candidates.h"

namespace vj {
namespace {

constexpr size_t kMaxStreamValues = 320, kMaxWords = 300;

bool suits_a_stream(const Kernel& kernel, const Stream& stream) {
  const auto is_unsuited = [&](const Value& value) {
    const bool is_own = std::ranges::count(stream.sources, value.node, &Stream::Source::node) > 0 ||
                        stream.sink(value.node) != nullptr;
    return (value.code == Opcode::Load && is_own) || is_complex(value.dtype);
  };
  return kernel.values.size() <= kMaxStreamValues && count_arguments(kernel, {}) <= kMaxWords &&
         std::ranges::none_of(kernel.values, is_unsuited) &&
         kernel.count(Opcode::Product) == std::ssize(stream.sources);
}

// Pairs are never numbered, but by a Position.
bool has_wide_index(Kernel kernel) {
  for (Value& value : kernel.values) {
    if (value.code == Opcode::Product) value.address = {};
  }
  std::erase_if(kernel.stores, is_mix);
  return needs_wide_index(kernel, false);
}

}  // namespace

std::vector<int> StreamSchedule::given() const {
  std::vector<int> all = diagonals;
  if (fetched >= 0) all.push_back(fetched);
  return all;
}

int StreamSchedule::terms() const {
  int count = 0;
  for (const auto& source : sources) count += panels[source.first].features;
  for (const int panel : mixes) count += panels[panel].features;
  return count;
}

int StreamSchedule::summed() const {
  int count = 0;
  for (const int panel : mixes) count += summed_features(panels[panel].features);
  return count;
}

std::optional<StreamSchedule> schedule_stream(const Kernel& kernel, const Stream& stream,
                                              const Graph& graph, const Target& target, int rank) {
  if (!suits_a_stream(kernel, stream)) return std::nullopt;
  StreamValues values(kernel, stream.sizes);
  std::optional<Rescaling> rescaling = find_rescaling(kernel, values);
  if (!rescaling) return std::nullopt;
  choose_shortcuts(values, kernel, stream);
  defer_scales(*rescaling, kernel, values);
  StreamSchedule s{values, std::move(*rescaling)};
  s.wide_index = has_wide_index(kernel);
  std::vector<int> totals;
  for (const Store& store : kernel.stores) {
    if (is_total(kernel, store)) totals.push_back(store.value);
  }
  s.state_bytes = struct_bytes(kernel, totals, 3);  // a peak, its shift, and room if there is none
  std::vector<StreamSchedule> candidates = stream.is_of_points()
                                               ? point_candidates(s, kernel, stream, target)
                                               : tile_candidates(s, kernel, stream, graph, target);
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
  std::vector<Decision> decisions{{"batch", stream.sizes.batch},
                                  {"m", stream.sizes.rows},
                                  {"n", stream.sizes.columns},
                                  {"k", int64_t{s.terms()}},
                                  {"sources", std::ssize(s.sources)},
                                  {"mixes", std::ssize(s.mixes)},
                                  {"rescales", s.rescaling.peak >= 0},
                                  {"staged", names(s.staged)},
                                  {"splits", s.splits},
                                  {"estimate_ns", static_cast<int64_t>(s.time)},
                                  {"candidates", int64_t{s.candidates}}};
  if (stream.is_of_points()) {
    decisions.push_back({"rows_per_thread", int64_t{s.rows_per_thread}});
  } else {
    decisions.insert(
        decisions.end(),
        {{"main_loop", std::string(s.loop == StreamSchedule::Loop::Wgmma ? "wgmma" : "warps")},
         {"rows", int64_t{s.rows}},
         {"warps", int64_t{s.warps}},
         {"columns", int64_t{s.columns}},
         {"stages", int64_t{s.stages}},
         {"overlaps", s.overlaps},
         {"scans", names(map_to_vector(s.scans, &StreamSchedule::Scan::value))},
         {"diagonals", names(s.diagonals)},
         {"fetched", names(s.fetched >= 0 ? std::vector{s.fetched} : std::vector<int>())},
         {"masks", names(s.mask ? s.mask->values : std::vector<int>())}});
  }
  return decisions;
}

}  // namespace vj
