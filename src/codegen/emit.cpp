#include "codegen/emit.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "codegen/functors.h"
#include "codegen/instantiate.h"
#include "codegen/product_arguments.h"
#include "ir/verify.h"
#include "schedule/describe.h"

namespace vj {
namespace {

constexpr size_t kOpsInName = 3;
constexpr size_t kLeastBatch = 4, kMaxBatch = 64;

// The name of a choice, as the templates spell it: "LookBack".
std::string spelling(auto choice) {
  std::string text;
  char previous = '_';
  for (const char c : name_of(choice)) {
    if (c != '_') text += previous == '_' ? static_cast<char>(std::toupper(c)) : c;
    previous = c;
  }
  return text;
}

std::string cpu_tile(const Schedule& s) {
  if (s.layout == Template::Cell) return "Items";
  std::string parameters = strf("Index, /*vector_width=*/{}", s.vector_width);
  if (s.has_rows())
    parameters +=
        strf(", Strategy::{}, /*reverse=*/{}", spelling(s.strategy), s.order == Order::Backward);
  return strf("{}Tile<{}>", spelling(s.layout), parameters);
}

std::string cuda_tile(const Schedule& s, const Kernel& kernel) {
  if (s.layout == Template::Plane)
    return strf("Plane</*threads=*/{}, /*length=*/{}>", s.threads, row_length(kernel.axes));
  if (s.layout == Template::Cell) {
    return strf("Items</*threads=*/{}, /*rows_per_thread=*/{}, /*bytes=*/{}>", s.threads,
                s.rows_per_thread, s.staged_bytes * row_length(kernel.axes));
  }
  std::string fields = strf(".vector_width = {}, .vectors = {}, .threads = {}", s.vector_width,
                            s.vectors, s.threads);
  if (s.layout != Template::Pointwise) fields += strf(", .threads_per_row = {}", s.threads_per_row);
  if (s.has_rows()) fields += ", .strategy = Strategy::" + spelling(s.strategy);
  if (s.order != Order::Any) fields += ", .order = Order::" + spelling(s.order);
  if (s.tail != Tail::Masked) fields += ", .tail = Tail::" + spelling(s.tail);
  if (s.peeled) fields += ", .peeled = true";
  if (s.resident_blocks > 0) fields += strf(", .resident_blocks = {}", s.resident_blocks);
  if (s.layout != Template::Transpose && s.staged_bytes > 0)
    fields += strf(", .staged_bytes = {}", s.staged_bytes);
  if (s.product) {
    const bool is_wgmma = s.product->loop == MainLoop::Wgmma;
    const Gemm& gemm = s.product->gemm;
    return strf(
        "EpilogueTile<Index, TileConfig{{{}, .shares_block = {}}}, {}, {}, /*columns=*/{}, "
        "/*products=*/{}, /*joins_rows=*/{}{}>",
        fields, is_wgmma, info(gemm.result).kernel_type, is_wgmma ? "TileHandover" : "NoHandover",
        s.product->columns_of_one(), s.product->products, kernel.joins_rows,
        gemm.phases() > 1 ? strf(", /*phase_axes=*/{}", gemm.patches.value().axes.size()) : "");
  }
  return strf("{}Tile<Index, TileConfig{{{}}}{}>", spelling(s.layout), fields,
              s.layout == Template::Transpose
                  ? strf(", /*down_width=*/{}, /*widest=*/{}", s.down_width, s.staged_bytes)
                  : "");
}

// The headers that few kernels need, and the definitions of users' monoids.
std::string preamble(const Kernel& kernel, const Schedule& schedule, const Target& target) {
  std::string text;
  if (kernel.count(Opcode::ScatterIndex) > 0)
    text = strf("#include \"{}/fused/scatter.h\"\n\n", target.is_cuda() ? "cuda" : "cpu");
  if (schedule.layout != Template::Cell &&
      std::ranges::any_of(schedule.values, &ValueSchedule::reciprocal))
    text += "#include \"cuda/fused/quotients.h\"\n\n";
  std::set<const Op*> defined;
  for (const Value& value : kernel.values) {
    if (value.state_bytes() > 0 && defined.insert(value.op).second)
      text += value.op->state.definition;
  }
  return text;
}

// Its first argument, which the template reads.
void declare_geometry(const Kernel& kernel, const Schedule& s, ArgumentList& arguments) {
  const auto literal = Argument::literal;
  if (!s.has_vectors()) {
    arguments.add("i64", "items", {literal(s.span)});
    return;
  }
  const int64_t chunk =
      int64_t{s.threads_per_row} * s.vectors * (s.layout == Template::Column ? 1 : s.vector_width);
  const bool reverses_chunks = s.backwards && s.strategy == Strategy::Split;
  const int64_t last_chunk = reverses_chunks ? round_up(row_length(kernel.axes), chunk) - chunk : 0;
  const auto if_scratch = [&](Argument::Source source) {
    return s.scratch_bytes > 0 ? Argument{source} : literal(0);
  };
  arguments.add(
      "Geometry", "geometry",
      {literal(row_count(kernel.axes)), literal(row_length(kernel.axes)),
       literal(kernel.axes.back().size), literal(s.span), literal(s.row_tiles), literal(s.splits),
       literal(s.prefetch_distance), literal(s.backwards ? s.blocks() - 1 : 0), literal(last_chunk),
       if_scratch(Argument::Source::Scratch), if_scratch(Argument::Source::Counters)});
}

constexpr int64_t kBatchedCounters = kCounterCount / kMaxBatch;  // for each launch
// On the CPU, launches are joined if each alone would leave threads idle, but many would not.
constexpr int64_t kLeastJoinedWork = 1 << 14, kMostJoinedWork = 1 << 20;

// Whether its blocks know of each other only by their numbers, and its own scratch and counters.
bool can_join(const Schedule& s, const Target& target) {
  if (!target.is_cuda() && (s.work < kLeastJoinedWork || s.work > kMostJoinedWork)) return false;
  return s.has_vectors() && s.layout != Template::Rows && s.cluster() == 1 &&
         s.prefetch_distance == 0 && !s.clears_scratch &&
         (s.scratch_bytes == 0 || s.row_tiles <= kBatchedCounters);
}

std::string define_functor(const Kernel& kernel, const Schedule& schedule, const Target& target,
                           ArgumentList& arguments) {
  verify(kernel);
  const bool cuda = target.is_cuda(), cells = schedule.layout == Template::Cell;
  declare_geometry(kernel, schedule, arguments);
  const std::string methods = (schedule.has_vectors() ? tile_methods
                               : cells                ? cell_methods
                                                      : plane_methods)(kernel, schedule, arguments);
  const std::string tile =
      strf("  using Tile = {};\n\n", cuda ? cuda_tile(schedule, kernel) : cpu_tile(schedule));
  return preamble(kernel, schedule, target) +
         functor(kernel.ops, schedule.wide_index, tile, arguments, methods);
}

// In a namespace of that name.
std::string define_prologue(const Prologue& prologue, std::string_view name, const Target& target,
                            std::vector<Argument>& words) {
  const auto& [kernel, s] = std::tie(prologue.kernel, prologue.schedule);
  verify(kernel);
  ArgumentList arguments;
  if (prologue.is_hoisted()) declare_geometry(kernel, s, arguments);
  const std::string methods = tile_methods(kernel, s, arguments);
  words.insert(words.end(), arguments.words().begin(), arguments.words().end());
  const std::string tile =
      prologue.is_hoisted()
          ? strf("  using Tile = Hoisted{};\n\n", cuda_tile(s, kernel))
          : strf(
                "  using Tile = PrologueTile<Index, TileConfig{{.vector_width = {}, .vectors = "
                "{}}}, "
                "/*step=*/{}, /*only_moves=*/{}>;\n\n",
                s.vector_width, s.vectors, prologue.unrolled(), prologue.only_moves);
  return strf("{}namespace {} {{\n\n{}}}\n\n", preamble(kernel, s, target), name,
              functor(kernel.ops, s.wide_index, tile, arguments, methods));
}

std::string config_of(const ProductSchedule& product) {
  const Gemm& gemm = product.gemm;
  std::string fields = strf(
      ".a_has_terms_along = {}, .b_has_terms_along = {}, .columns = {}, .stages = {}, "
      ".cluster = {}",
      !gemm.a.transposed, gemm.b.transposed, product.columns, product.stages, product.cluster);
  if (gemm.grouping != Grouping::None)
    fields += ", .grouping = Grouping::" + spelling(gemm.grouping);
  if (gemm.patches) fields += strf(", .patch_axes = {}", gemm.patches->axes.size());
  if (gemm.halves() > 1) fields += ", .halves = 2";
  if (!gemm.scales.empty()) fields += ", .has_scales = true";
  if (gemm.tf32) fields += ", .tf32 = true";
  if (product.products > 1) fields += strf(", .products = {}", product.products);
  if (product.loop == MainLoop::MmaSync && gemm.has_whole_pieces())
    fields += ", .has_whole_pieces = true";
  if (product.loop == MainLoop::Skinny) {
    fields += strf(", .rows = {}, .piece = {}, .pieces = {}, .has_whole_steps = {}", product.rows,
                   product.piece, product.pieces, gemm.k % product.step_terms() == 0);
  }
  return fields;
}

}  // namespace

std::vector<std::string> op_names(std::span<const Op* const> ops) {
  std::vector<std::string> names;
  for (const Op* op : ops) {
    const bool is_factor =
        op->algebra == Algebra::LeftFactor || op->algebra == Algebra::RightFactor;
    if (op->kind != Kind::View && op->kind != Kind::Constant && !is_factor)
      names.emplace_back(op->name);
  }
  return names;
}

std::string name_suffix(std::vector<const Op*> ops) {
  std::ranges::stable_sort(ops, std::greater{}, [](const Op* op) {
    const Kind kind = op->kind;
    if (kind == Kind::Composite || kind == Kind::Insert) return 2000;
    if (kind == Kind::Reduce || kind == Kind::Scan || kind == Kind::Scatter) return 1000;
    return kind == Kind::Gather ? 500 : op->cost;
  });
  std::string name;
  std::set<std::string> used;
  for (const std::string& op : op_names(ops)) {
    if (used.size() < kOpsInName && used.insert(op).second) name += "_" + op;
  }
  return used.empty() ? "_copy" : name;
}

std::string functor(std::span<const Op* const> ops, bool wide_index, const std::string& types,
                    const ArgumentList& arguments, const std::string& methods) {
  return strf(
      "// Ops: {}\nusing Index = {};\n\nstruct Functor {{\n{}  struct Args {{\n{}  }};\n{}}};\n\n",
      join(op_names(ops), " "), wide_index ? "i64" : "i32", types, arguments.declaration(),
      methods);
}

Launches emit(const Kernel& kernel, const Schedule& schedule, const Target& target) {
  const bool cuda = target.is_cuda(), cells = schedule.layout == Template::Cell;
  ArgumentList arguments;
  const std::string definitions = define_functor(kernel, schedule, target, arguments);

  Launches emitted;
  emitted.scratch_bytes = schedule.scratch_bytes;
  if (schedule.clears_scratch) emitted.launches.push_back(clear_scratch(schedule.scratch_bytes));
  const std::string layout(name_of(schedule.layout));
  KernelSource source = instantiate(cuda, "fused/" + layout, layout + name_suffix(kernel.ops),
                                    schedule.has_vectors() ? "Fused<Functor>"
                                    : cells                ? "Cells<Functor>"
                                                           : "Planes<Functor>",
                                    definitions, schedule.cluster());
  source.header = layout;
  source.instance.clear();  // the schedule says more
  emitted.launches.push_back(
      {std::move(source), arguments.words(), schedule.blocks(), schedule.threads, schedule.work});
  emitted.launches.back().can_join = can_join(schedule, target);
  return emitted;
}

Launches emit_product(const Kernel& epilogue, const Schedule& schedule, const Target& target,
                      std::span<const Argument> arrays) {
  const ProductSchedule& product = schedule.product.value();
  const Gemm& gemm = product.gemm;
  Launch launch{
      {}, {}, product.blocks, product.threads(), schedule.work + product.products * gemm.work()};
  launch.shared_bytes = product.shared_bytes;
  add_product_arguments(launch, product, arrays);
  std::vector<Argument>& words = launch.arguments;

  std::string definitions, functors = "Functor";
  std::vector<const Op*> ops = epilogue.ops;
  for (size_t i = 0; i < product.prologues.size() && product.loop != MainLoop::Wgmma; ++i) {
    const std::string_view name = std::array{"left", "right", "second"}[i];
    if (const auto& prologue = product.prologues[i]) {
      definitions += define_prologue(*prologue, name, target, words);
      functors += strf(", {}::Functor", name);
      ops.insert(ops.end(), prologue->kernel.ops.begin(), prologue->kernel.ops.end());
    } else {
      functors += ", Stored";
      words.emplace_back();
    }
  }
  ArgumentList own;
  definitions += define_functor(epilogue, schedule, target, own);
  const std::string instance =
      strf("{}Product<{}, {}, ProductConfig{{{}}}, {}>", spelling(product.loop),
           info(gemm.dtype).kernel_type, info(gemm.dtype_of_b.value_or(gemm.dtype)).kernel_type,
           config_of(product), functors);
  KernelSource source =
      instantiate(true, strf("mma/{}_product", name_of(product.loop)), "product" + name_suffix(ops),
                  instance, definitions, product.cluster);
  source.header = "product";
  source.instance.clear();
  launch.routine = std::move(source);
  words.insert(words.end(), own.words().begin(), own.words().end());
  words.resize(round_up(std::ssize(words), kTensorMapAlignment / sizeof(int64_t)));
  Launches emitted(std::move(launch));
  emitted.scratch_bytes = schedule.scratch_bytes;
  return emitted;
}

size_t batch_capacity(const Launch& launch) {
  return launch.can_join ? std::min(kMaxBatch, kMaxArgumentWords / (launch.arguments.size() + 1))
                         : 1;
}

// A few sizes of batch serve every count, and the shortest has few arguments to pass.
Launch emit_batch(std::span<const Launch> launches, const Target& target) {
  Launch batch = launches.front();
  size_t count = kLeastBatch;
  while (count < launches.size()) count *= kLeastBatch;
  count = std::min(count, batch_capacity(batch));
  batch.arguments.assign(count, Argument::literal(UINT32_MAX));
  batch.blocks = batch.work = 0;
  for (size_t i = 0; i < launches.size(); ++i) {
    batch.arguments[i] = Argument::literal(batch.blocks);
    for (Argument argument : launches[i].arguments) {
      if (argument.source == Argument::Source::Counters)
        argument = {Argument::Source::LaterCounters, -1,
                    static_cast<int64_t>(i) * kBatchedCounters};
      batch.arguments.push_back(argument);
    }
    batch.blocks += launches[i].blocks;
    batch.work += launches[i].work;
  }
  batch.arguments.resize(count * (launches.front().arguments.size() + 1));
  batch.can_join = false;
  auto& source = std::get<KernelSource>(batch.routine);
  source.text.erase(source.text.rfind("VJ_KERNEL("));
  source.name += "_batch";
  source.text += strf("#include \"{}/batch.h\"\n\nVJ_KERNEL({}, Batch<Fused<Functor>, {}>)\n",
                      target.is_cuda() ? "cuda" : "cpu", source.name, count);
  return batch;
}

CallFunctor emit_call_functor(const Kernel& prologue, const Kernel& epilogue,
                              const CallSchedule& schedule) {
  verify(prologue);
  verify(epilogue);
  ArgumentList arguments;
  const std::string methods = call_methods(prologue, epilogue, schedule, arguments);
  std::vector<const Op*> ops = prologue.ops;
  ops.insert(ops.end(), epilogue.ops.begin(), epilogue.ops.end());
  return {functor(ops, schedule.wide_index, "", arguments, methods), arguments.words(),
          name_suffix(ops)};
}

}  // namespace vj
