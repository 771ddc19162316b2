#include "codegen/emit_stream.h"

#include "codegen/emit.h"
#include "codegen/functors.h"
#include "codegen/instantiate.h"
#include "codegen/stream_functor.h"

namespace vj {
namespace {

using Words = std::vector<Argument>;

// Of a mask's states.
struct SummaryShape {
  int64_t inner = 1, matrices = 1, down = 1, across = 1;

  int64_t size() const { return matrices * down * across; }
};

SummaryShape summary_shape(const Stream::Sizes& sizes, const StreamSchedule& s) {
  if (!s.mask) return {};
  return {s.mask->inner, s.mask->matrices, s.mask->has_rows ? ceil_div(sizes.rows, kTileRows) : 1,
          s.mask->has_columns ? ceil_div(sizes.columns, s.columns) : 1};
}

// Under a causal mask the last queries have most tiles, and so do the first keys.
void add_sizes_and_summary(Words& words, const Stream::Sizes& sizes, const StreamSchedule& s) {
  add_literals(words, {sizes.batch, sizes.rows, sizes.columns, s.is_transposed ? 0 : 1});
  const auto [inner, matrices, down, across] = summary_shape(sizes, s);
  words.push_back(s.mask ? Argument{Argument::Source::Scratch} : Argument{});
  add_literals(words, {inner, magic_of(inner), matrices, magic_of(matrices), down, across});
}

bool moves(const CallOperand& panel, int axis) {
  return panel.shape[axis] > 1 && panel.strides[axis] != 0;
}

TensorMap map_of(const CallOperand& panel, int lines) {
  const int bytes = size_of(panel.dtype);
  TensorMap map{0, bytes, {panel.shape[3]}, {}, lines};
  for (int axis = 2; axis >= 0; --axis) {
    map.sizes.push_back(moves(panel, axis) ? panel.shape[axis] : 1);
    map.strides.push_back(bytes * (moves(panel, axis) ? panel.strides[axis] : panel.shape[3]));
  }
  return map;
}

void add_panels(Launch& launch, const StreamSchedule& s, std::span<const CallOperand> operands) {
  const auto panels = map_to_vector(s.panels, [&](const StreamSchedule::Panel& panel) {
    return *std::ranges::find(operands, panel.node,
                              [](const CallOperand& operand) { return operand.argument.node; });
  });
  Words& words = launch.arguments;
  for (int p = 0; p < std::ssize(panels); ++p) {
    launch.tensor_maps.push_back(map_of(panels[p], p < s.row_panels ? kTileRows : s.columns));
    launch.tensor_maps.back().first_word = words.size();
    words.push_back(panels[p].argument);
    words.resize(words.size() + kTensorMapWords - 1);
  }
  for (const CallOperand& panel : panels) {
    add_literals(words, {panel.shape[1], magic_of(panel.shape[1]), moves(panel, 1) ? 1 : 0,
                         moves(panel, 0) ? 1 : 0});
  }
}

std::string config_of(const Stream& stream, const StreamSchedule& s) {
  std::vector<std::string> sources, mixes;
  for (const auto& [rows, columns] : s.sources)
    sources.push_back(strf("{{{}, {}}}", rows, columns));
  for (const Stream::Sink& sink : stream.sinks) {
    if (sink.is_mix())
      mixes.push_back(strf("{{{}, {}}}", s.mixes[mixes.size()], sink.is_transposed));
  }
  return strf(
      ".columns = {}, .stages = {}, .overlaps = {}, .rescales = {}, .is_masked = {}, "
      ".stages_columns = {}, .loads_pairs = {}, .row_panels = {}, .panels = {}, .features = "
      "{{{}}}, "
      ".source_count = {}, .mix_count = {}, .sources = {{{}}}, .mixes = {{{}}}",
      s.columns, s.stages, s.overlaps, s.rescaling.peak >= 0, s.mask.has_value(), !s.staged.empty(),
      s.loads_pairs, s.row_panels, s.panels.size(),
      list_numbers(map_to_vector(s.panels, &StreamSchedule::Panel::features)), sources.size(),
      mixes.size(), join(sources, ", "), join(mixes, ", "));
}

// Only what the masks read, so that it is bound to no other array and serves other streams.
Launch emit_summary(Kernel kernel, const Stream::Sizes& sizes, const StreamSchedule& s) {
  const std::vector<bool> needed = values_below(kernel, s.mask.value().values);
  for (size_t v = 0; v < needed.size(); ++v) {
    if (!needed[v]) kernel.values[v] = {Opcode::CallResult, DType::Bool};
  }
  kernel.stores.clear();
  ArgumentList own;
  const std::string members = summary_members(kernel, s, own);
  KernelSource source = instantiate(true, "stream/summary", "summarise_masks",
                                    strf("Summarise</*columns=*/{}, Functor>", s.columns),
                                    functor({}, s.wide_index, "", own, members));
  source.header = "summary";
  Launch launch{std::move(source), {}, summary_shape(sizes, s).size(), kSummaryThreads};
  add_sizes_and_summary(launch.arguments, sizes, s);
  launch.arguments.insert(launch.arguments.end(), own.words().begin(), own.words().end());
  return launch;
}

// `instance` is a kernel type from the template `header`, with the stream's Functor.
KernelSource source_of(std::string_view header, const std::string& instance, const Kernel& kernel,
                       const Stream& stream, const StreamSchedule& s, ArgumentList& arguments) {
  std::vector<const Op*> ops = kernel.ops;
  for (const Stream::Sink& sink : stream.sinks) ops.push_back(sink.op);
  const std::string members = stream_members(kernel, stream, s, arguments);
  KernelSource source = instantiate(true, header, "stream" + name_suffix(ops), instance,
                                    functor(ops, s.wide_index, "", arguments, members));
  source.header = "stream";
  source.instance.clear();
  return source;
}

Launches emit_points(const Kernel& kernel, const Stream& stream, const StreamSchedule& s) {
  const auto [batch, rows, columns] = stream.sizes;
  const std::string instance = strf("PointStream</*rows=*/{}, /*rescales=*/{}, Functor>",
                                    s.rows_per_thread, s.rescaling.peak >= 0);
  ArgumentList own;
  Launch launch{source_of("stream/point_stream", instance, kernel, stream, s, own),
                {},
                s.blocks,
                kPointWarps * kWarp,
                batch * rows * columns};
  Words& words = launch.arguments;
  add_literals(words, {batch, rows, columns, 0, s.splits, s.span});
  for (const Argument::Source source : {Argument::Source::Scratch, Argument::Source::Counters})
    words.push_back(s.splits > 1 ? Argument{source} : Argument{});
  words.insert(words.end(), own.words().begin(), own.words().end());
  Launches emitted(std::move(launch));
  emitted.scratch_bytes = s.scratch_bytes;
  return emitted;
}

}  // namespace

std::string_view purpose_of(std::string_view /*header*/) {
  return "sort the tiles into empty, partial and full\n";
}

Launches emit_stream(const Kernel& kernel, const Stream& stream, const StreamSchedule& schedule,
                     std::span<const CallOperand> operands) {
  if (stream.is_of_points()) return emit_points(kernel, stream, schedule);
  const Stream::Sizes& sizes = stream.sizes;
  Launches emitted;
  if (schedule.mask) {
    emitted.reserve(summary_shape(sizes, schedule).size());
    emitted.launches.push_back(emit_summary(kernel, sizes, schedule));
  }
  const std::string instance =
      strf("WgmmaStream<{}, StreamConfig{{{}}}, Functor>", info(operands.front().dtype).kernel_type,
           config_of(stream, schedule));
  ArgumentList own;
  Launch launch{source_of("stream/wgmma_stream", instance, kernel, stream, schedule, own),
                {},
                schedule.blocks,
                kStreamThreads,
                sizes.batch * sizes.rows * sizes.columns};
  launch.shared_bytes = schedule.shared_bytes;
  add_panels(launch, schedule, operands);
  Words& words = launch.arguments;
  words.push_back({Argument::Source::Counters});
  add_sizes_and_summary(words, sizes, schedule);
  words.insert(words.end(), own.words().begin(), own.words().end());
  words.resize(round_up(std::ssize(words), kTensorMapAlignment / sizeof(int64_t)));
  emitted.launches.push_back(std::move(launch));
  return emitted;
}

}  // namespace vj
