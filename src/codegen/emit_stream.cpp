#include "codegen/emit_stream.h"

#include "codegen/emit.h"
#include "codegen/functors.h"
#include "codegen/instantiate.h"
#include "codegen/stream_functor.h"
#include "schedule/stream/diagonals.h"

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
Words sizes_words(const Stream::Sizes& sizes, const StreamSchedule& s, int64_t splits) {
  Words words;
  add_literals(
      words, {sizes.batch, sizes.rows, sizes.columns, s.is_transposed ? 0 : 1, splits, s.sharing});
  return words;
}

Words summary_words(const Stream::Sizes& sizes, const StreamSchedule& s) {
  const auto [inner, matrices, down, across] = summary_shape(sizes, s);
  Words words{s.mask ? Argument{Argument::Source::Scratch} : Argument{}};
  add_literals(words, {inner, magic_of(inner), matrices, magic_of(matrices), down, across});
  return words;
}

void append(Launch& launch, std::initializer_list<Words> parts) {
  for (const Words& part : parts)
    launch.arguments.insert(launch.arguments.end(), part.begin(), part.end());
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

void add_panel_arrays(Launch& launch, const std::vector<CallOperand>& panels) {
  for (const CallOperand& panel : panels) {
    const auto stride = [&](int axis) { return panel.strides[axis] * size_of(panel.dtype); };
    launch.arguments.push_back(panel.argument);
    add_literals(launch.arguments,
                 {panel.shape[1], magic_of(panel.shape[1]), stride(0), stride(1), stride(2)});
  }
}

void add_tensor_maps(Launch& launch, const StreamSchedule& s,
                     const std::vector<CallOperand>& panels) {
  Words& words = launch.arguments;
  for (int p = 0; p < std::ssize(panels); ++p) {
    launch.tensor_maps.push_back(map_of(panels[p], p < s.row_panels ? s.rows : s.columns));
    launch.tensor_maps.back().first_word = words.size();
    words.push_back(panels[p].argument);
    words.resize(words.size() + kTensorMapWords - 1);
  }
  for (const CallOperand& panel : panels) {
    add_literals(words, {panel.shape[1], magic_of(panel.shape[1]), moves(panel, 1) ? 1 : 0,
                         moves(panel, 0) ? 1 : 0});
  }
}

std::string config_of(const Kernel& kernel, const Stream& stream, const StreamSchedule& s) {
  constexpr std::array kPrefixUses{"Loaded", "Stored", "Dropped"};
  std::vector<std::string> sources, mixes, scans;
  for (const auto& [v, prefixes] : s.scans) {
    const Value& scan = kernel.values[v];
    scans.push_back(strf("{{{}, {}, {}, Prefixes::{}}}", scan.field == kScansColumns, scan.reverse,
                         scan.exclusive, kPrefixUses[static_cast<size_t>(prefixes)]));
  }
  for (const auto& [rows, columns] : s.sources)
    sources.push_back(strf("{{{}, {}}}", rows, columns));
  for (const Stream::Sink& sink : stream.sinks) {
    if (sink.is_mix())
      mixes.push_back(
          strf("{{{}, {}, {}}}", s.mixes[mixes.size()], sink.is_transposed, sink.is_scaled));
  }
  constexpr std::array kFetches{"None", "AlongRows", "DownColumns"};
  const auto of_panels = [&](auto field) { return list_numbers(map_to_vector(s.panels, field)); };
  const std::vector<std::string> fields{
      strf(".rows = {}, .warps = {}", s.rows, s.warps),
      strf(".columns = {}, .stages = {}, .overlaps = {}", s.columns, s.stages, s.overlaps),
      strf(".rescales = {}, .is_masked = {}", s.rescaling.peak >= 0, s.mask.has_value()),
      strf(".is_split = {}, .stages_columns = {}", s.splits > 1, !s.staged.empty()),
      strf(".loads_pairs = {}, .tf32 = {}", s.loads_pairs, stream.tf32),
      strf(".fetch = Fetch::{}", kFetches[static_cast<size_t>(s.fetch)]),
      strf(".fetched_bytes = {}, .kept_width = {}", s.fetched_bytes, s.kept_width),
      strf(".row_panels = {}, .panels = {}", s.row_panels, s.panels.size()),
      strf(".features = {{{}}}", of_panels(&StreamSchedule::Panel::features)),
      strf(".element_bytes = {{{}}}", of_panels(&StreamSchedule::Panel::element_bytes)),
      strf(".source_count = {}, .mix_count = {}", sources.size(), mixes.size()),
      strf(".sources = {{{}}}, .mixes = {{{}}}", join(sources, ", "), join(mixes, ", ")),
      strf(".scan_count = {}, .scans = {{{}}}", scans.size(), join(scans, ", ")),
      strf(".backwards = {}", s.backwards.value_or(false))};
  return strf("StreamConfig{{{}}}", join(fields, ", "));
}

// Only what `roots` read, so that it is bound to no other array and serves other streams.
Kernel pruned(Kernel kernel, std::span<const int> roots) {
  const std::vector<bool> needed = values_below(kernel, roots);
  for (size_t v = 0; v < needed.size(); ++v) {
    if (!needed[v]) kernel.values[v] = {Opcode::CallResult, DType::Bool};
  }
  kernel.stores.clear();
  return kernel;
}

std::string text_of(const StreamFunctor& parts, std::span<const Op* const> ops,
                    const StreamSchedule& s, const ArgumentList& arguments) {
  return functor(ops, s.wide_index, parts.types, arguments, parts.members);
}

Launch emit_summary(const Kernel& kernel, const Stream::Sizes& sizes, const StreamSchedule& s) {
  ArgumentList own;
  const StreamFunctor parts = summary_functor(pruned(kernel, s.mask.value().values), s, own);
  KernelSource source = instantiate(true, "stream/summary", "summarise_masks",
                                    strf("Summarise</*columns=*/{}, Functor>", s.columns),
                                    text_of(parts, {}, s, own));
  source.header = "summary";
  Launch launch{std::move(source), {}, summary_shape(sizes, s).size(), kSummaryThreads};
  append(launch, {sizes_words(sizes, s, 1), summary_words(sizes, s), own.words()});
  return launch;
}

class StreamEmitter {
 public:
  StreamEmitter(const Kernel& kernel, const Stream& stream, const StreamSchedule& schedule)
      : kernel_(kernel), stream_(stream), s_(schedule), ops_(kernel.ops) {
    for (const Stream::Sink& sink : stream.sinks) ops_.push_back(sink.op);
    if (s_.mask) {
      emitted_.reserve(summary_shape(stream_.sizes, s_).size());
      emitted_.launches.push_back(emit_summary(kernel_, stream_.sizes, s_));
    }
    const Words table = s_.diagonals.empty() ? Words() : add_table();
    const StreamFunctor parts = stream_functor(kernel, stream, s_, own_, table);
    functor_ = text_of(parts, ops_, s_, own_);
  }

  Launches points() && {
    Launch launch = launch_of("stream/point_stream", "stream",
                              strf("PointStream</*rows=*/{}, /*rescales=*/{}, Functor>",
                                   s_.rows_per_thread, s_.rescaling.peak >= 0),
                              s_.blocks, kPointWarps * kWarp);
    Words of_splits(2);
    if (s_.splits > 1) {
      of_splits = {emitted_.reserve(s_.blocks * s_.rows_per_thread * kWarp * s_.state_bytes),
                   {Argument::Source::Counters}};
    }
    append(launch, {sizes(), {Argument::literal(s_.span)}, of_splits, own_.words()});
    emitted_.launches.push_back(std::move(launch));
    return std::move(emitted_);
  }

  Launches tiles(std::span<const CallOperand> operands) && {
    const int64_t rows = stream_.sizes.batch * stream_.sizes.rows;
    Words parts(2);
    if (s_.splits > 1) {
      parts = {emitted_.reserve(rows * s_.splits * s_.state_bytes),
               emitted_.reserve(rows * s_.splits * s_.summed() * size_of(DType::Float32))};
    }
    add_main_loop(operands, parts);
    if (s_.splits > 1) {
      Launch launch = launch_of("stream/join", "join",
                                strf("JoinSplits<{}, Functor>", config_of(kernel_, stream_, s_)),
                                ceil_div(rows, kJoinWarps), kJoinWarps * kWarp);
      append(launch, {sizes(), parts, own_.words()});
      emitted_.launches.push_back(std::move(launch));
    }
    return std::move(emitted_);
  }

 private:
  Words sizes() const { return sizes_words(stream_.sizes, s_, s_.splits); }

  // Gives the words of a DiagonalTable.
  Words add_table() {
    const auto [batch, rows, columns] = stream_.sizes;
    const int64_t side = kernel_.axes[last_row_axis(s_.values)].size;
    const int64_t length = diagonal_count(side, columns), items = batch * rows / side * length;
    Words table{emitted_.reserve(items * struct_bytes(kernel_, s_.diagonals))};
    add_literals(table, {side, magic_of(side), length});
    ArgumentList own;
    const StreamFunctor parts = diagonal_functor(pruned(kernel_, s_.diagonals), s_, own);
    Launch launch{instantiate(true, "stream/diagonals", "tabulate_diagonals",
                              "EachItem<Tabulate<Functor>>", text_of(parts, {}, s_, own)),
                  table, ceil_div(items, kItemThreads), kItemThreads};
    std::get<KernelSource>(launch.routine).header = "diagonals";
    add_literals(launch.arguments, {items, columns});
    append(launch, {own.words()});
    emitted_.launches.push_back(std::move(launch));
    return table;
  }

  // `instance` is a kernel type from the file `header`, with the stream's Functor.
  Launch launch_of(std::string_view header, const std::string& title, const std::string& instance,
                   int64_t blocks, int threads) const {
    KernelSource source = instantiate(true, header, title + name_suffix(ops_), instance, functor_);
    source.header = title;
    source.instance.clear();
    const auto [batch, rows, columns] = stream_.sizes;
    return {std::move(source), {}, blocks, threads, batch * rows * columns};
  }

  void add_main_loop(std::span<const CallOperand> operands, const Words& parts) {
    const auto panels = map_to_vector(s_.panels, [&](const StreamSchedule::Panel& panel) {
      return *std::ranges::find(operands, panel.node,
                                [](const CallOperand& operand) { return operand.argument.node; });
    });
    const DType narrowest =
        std::ranges::min(panels, {}, [](const CallOperand& x) { return size_of(x.dtype); }).dtype;
    const bool is_wgmma = s_.loop == StreamSchedule::Loop::Wgmma;
    Launch launch = launch_of(is_wgmma ? "stream/wgmma_stream" : "stream/warp_stream", "stream",
                              strf("{}<{}, {}, Functor>", is_wgmma ? "WgmmaStream" : "WarpStream",
                                   info(narrowest).kernel_type, config_of(kernel_, stream_, s_)),
                              s_.blocks, is_wgmma ? kStreamThreads : s_.warps * kWarp);
    launch.shared_bytes = s_.shared_bytes;
    Words& words = launch.arguments;
    is_wgmma ? add_tensor_maps(launch, s_, panels) : add_panel_arrays(launch, panels);
    if (is_wgmma) words.push_back({Argument::Source::Counters});
    append(launch, {sizes(), summary_words(stream_.sizes, s_), parts, own_.words()});
    if (is_wgmma) words.resize(round_up(std::ssize(words), kTensorMapAlignment / sizeof(int64_t)));
    emitted_.launches.push_back(std::move(launch));
  }

  const Kernel& kernel_;
  const Stream& stream_;
  const StreamSchedule& s_;
  std::vector<const Op*> ops_;
  ArgumentList own_;
  std::string functor_;
  Launches emitted_;
};

}  // namespace

std::string_view purpose_of(std::string_view header) {
  return header == "summary"     ? "sort the tiles into empty, partial and full\n"
         : header == "diagonals" ? "tabulate what is the same along each diagonal\n"
                                 : "join the splits of each row\n";
}

Launches emit_stream(const Kernel& kernel, const Stream& stream, const StreamSchedule& schedule,
                     std::span<const CallOperand> operands) {
  StreamEmitter emitter(kernel, stream, schedule);
  return stream.is_of_points() ? std::move(emitter).points() : std::move(emitter).tiles(operands);
}

}  // namespace vj
