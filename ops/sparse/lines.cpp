#include <algorithm>

#include "codegen/instantiate.h"
#include "common/sparse/sizes.h"
#include "ops/sparse/kernels.h"

namespace vj {
namespace {

constexpr int64_t kNarrowBytes = 16;  // of a line's totals
constexpr int64_t kStripBytes = 256;  // of the totals that a GPU's thread group holds
constexpr int64_t kCpuStripColumns = 64;

// How the work is shared out: see codegen_templates/common/sparse/lines.h. It depends on no size
// but the result's width, so that padding cannot change where a line is cut.
struct LineTiling {
  bool narrow = false;
  int64_t threads = 1, items = 2048;
  int64_t weight = 4, longest_whole = INT64_MAX;

  // A tile may grow by the line that it starts in, and a narrow one's loads start early.
  int64_t tile() const {
    if (threads == 1) return items;
    return threads * items - longest_whole - weight - (narrow ? kWarp : 0);
  }
};

// Larger tiles cut fewer lines. But the shared memory that they take is lost to the L1 cache, which
// holds the gathers that are in flight.
LineTiling tile_lines(bool cuda, DType total, int64_t width) {
  if (!cuda) return {};
  const int64_t bytes = width * size_of(total);
  if (bytes <= 4) return {true, 416, 12, 1, 512};  // three such blocks fill the registers
  if (bytes <= 8) return {true, 256, 8, 1, 128};
  return bytes <= kNarrowBytes ? LineTiling{true, 128, 8, 1, 64} : LineTiling{false, 128, 8, 4, 64};
}

struct BorderAttributes {
  int64_t tile, weight, longest_whole;

  VJ_ATTRIBUTES(tile, weight, longest_whole)
};

Launches lower_borders(const CallSite& site) {
  const CallOperand& offsets = site.inputs[0];
  const int64_t items = site.output.shape[0];
  Launch launch = each_item(site, "sparse/lines", "sparse_borders",
                            strf("FindBorders<{}>", info(offsets.dtype).kernel_type), items);
  std::get<KernelSource>(launch.routine).header = "lines";
  launch.arguments = {offsets.argument, site.output.argument, Argument::literal(items),
                      Argument::literal(offsets.shape[0] - 1)};
  const auto [tile, weight, longest_whole] = site.attributes.as<BorderAttributes>();
  for (const int64_t word : {tile, weight, longest_whole})
    launch.arguments.push_back(Argument::literal(word));
  launch.work = 64 * items;
  return launch;
}

constexpr Op kFindBorders{
    .name = "sparse_borders", .kind = Kind::Call, .lower = lower_borders, .vmap = map_one_by_one};
constexpr Op kBorders = memoised_op("sparse_borders");
constexpr Op kValuesByLine = memoised_op("sparse_values_by_line");

Expr borders_of(const Lines& lines, const LineTiling& tiling) {
  const int64_t cost = lines.minors->size() + (lines.offsets->size() - 1) * tiling.weight;
  const BorderAttributes attributes{tiling.tile(), tiling.weight, tiling.longest_whole};
  return memoise(kBorders, {lines.offsets}, attributes, [&] {
    return call({&kFindBorders,
                 lines.offsets->dtype,
                 {ceil_div(cost, tiling.tile()) + 1, kBorderFields},
                 attributes},
                {lines.offsets});
  });
}

// Values that are in memory are put in order once. Others are computed where they are wanted.
Expr values_by_line(const Lines& lines, const Expr& data) {
  if (!lines.order) return data;
  const auto ordered = [&] { return gather(data, lines.order, 0); };
  return is_settled(data) ? memoise(kValuesByLine, {data, lines.order}, {}, ordered) : ordered();
}

enum FoldInput { kValues, kFoundBorders, kOffsets, kMinors, kFactors };

Launches lower_fold(const CallSite& site, std::string_view monoid) {
  const bool cuda = site.target.is_cuda(), multiplies = site.inputs.size() > kFactors;
  const CallOperand& dense = site.inputs.back();
  const DType total = folded_type(site.output.dtype);
  const int64_t width = multiplies ? dense.shape[1] : 1;
  // The borders may have been made for another kind of device, if this is only to be explained.
  const int64_t tiles = site.inputs[kFoundBorders].shape[0] - 1;
  const LineTiling tiling = tile_lines(cuda, total, width);
  const std::string fold = strf("LineFold<Functor, {}, {}, {}, {}, {}>", monoid,
                                info(site.inputs[kOffsets].dtype).kernel_type,
                                multiplies ? info(dense.dtype).kernel_type : "NoDense",
                                info(total).kernel_type, info(site.output.dtype).kernel_type);

  std::string header = "lines";
  std::string instance =
      strf("WholeLines<{}, /*strip=*/{}>", fold, std::min(ceil_pow2(width), kCpuStripColumns));
  int64_t strips = 1;
  if (cuda) {
    const int64_t vector = multiplies ? dense_vector(dense, total) : 1;
    const std::string block = strf("/*threads=*/{}, /*items=*/{}", tiling.threads, tiling.items);
    const int64_t across = std::min(
        {ceil_pow2(width / vector), int64_t{kWarp}, kStripBytes / (vector * size_of(total))});
    header = tiling.narrow ? "narrow_lines" : "wide_lines";
    instance =
        tiling.narrow
            ? strf("NarrowLines<{}, /*width=*/{}, /*vector=*/{}, {}>", fold, width, vector, block)
            : strf("WideLines<{}, {}, /*vector=*/{}, /*across=*/{}, {}, /*weight=*/{}>", fold,
                   vector_counter(dense, vector), vector, across, block, tiling.weight);
    if (!tiling.narrow) strips = ceil_div(width, across * vector);
  }

  Launches lowered;
  const Argument none = Argument::literal(0);
  Launch launch =
      fusing_launch(site, header, instance,
                    {site.inputs[kFoundBorders].argument, site.inputs[kOffsets].argument,
                     site.inputs[kMinors].argument, multiplies ? dense.argument : none,
                     Argument::literal(width), Argument::literal(tiles),
                     cuda ? lowered.reserve(kPiecesOfTile * tiles * width * size_of(total)) : none,
                     cuda ? Argument{Argument::Source::Counters, -1, strips * tiles} : none});
  launch.blocks = strips * tiles;
  launch.threads = static_cast<int>(tiling.threads);
  launch.work = 4 * (site.inputs[kMinors].shape[0] + site.output.shape[0]) * width;
  lowered.launches.push_back(std::move(launch));
  return lowered;
}

Launches lower_sum(const CallSite& site) { return lower_fold(site, "Sum"); }
Launches lower_max(const CallSite& site) { return lower_fold(site, "Max"); }

std::vector<Mapped> map_fold(const MappedCall& m);

constexpr Op kMultiplyLines = fusing("sparse_product", lower_sum, map_fold);
constexpr Op kSumLines = fusing("sparse_line_sum", lower_sum, map_fold);
constexpr Op kMaxLines = fusing("sparse_line_max", lower_max, map_fold);

Expr fold_lines(const Op& op, const Lines& lines, const Expr& data, const Expr& dense,
                DType dtype) {
  const int64_t count = lines.offsets->size() - 1, width = dense ? dense->shape[1] : 1;
  const LineTiling tiling = tile_lines(data->device.is_cuda(), folded_type(dtype), width);
  Exprs inputs{values_by_line(lines, data), borders_of(lines, tiling), lines.offsets, lines.minors};
  if (dense) inputs.push_back(dense);
  return call({&op, dtype, dense ? Shape{count, width} : Shape{count}}, std::move(inputs));
}

// The items are the blocks of one block-diagonal matrix. Each has a line more, which takes its
// padding and is then dropped.
std::vector<Mapped> map_fold(const MappedCall& m) {
  const int64_t count = m.node.shape[0], entries = m[kMinors].value->shape.back();
  Expr dense = m.inputs.size() > kFactors ? m[kFactors].value : Expr{};
  const int64_t columns = dense ? dense->shape.end()[-2] : 1;
  const bool has_own_dense = dense && m[kFactors].is_batched;
  if (has_own_dense) dense = fold_batch(dense, 0);
  const DType dtype = sparse_index_type(m.size * std::max({count + 1, entries, columns}));
  const Expr starts = flatten(shifted_by_item(m, m[kOffsets].value, entries));
  const Expr end = full({1}, m.size * entries, DType::Int64, m.node.device);
  const Expr minors = shifted_by_item(m, binary("minimum", m[kMinors].value, columns - 1),
                                      has_own_dense ? columns : 0);
  const Lines lines{cast(concat(Exprs{starts, end}, 0), dtype), cast(flatten(minors), dtype), {}};
  const Expr y = fold_lines(*m.node.op, lines, flatten(m.stacked(kValues)), dense, m.node.dtype);
  return {slice(unfold_batch(y, m.size, 0), 1, 0, count)};
}

}  // namespace

Launch fusing_launch(const CallSite& site, const std::string& header, std::string_view instance,
                     std::vector<Argument> arguments) {
  const CallFunctor& functor = site.functor;
  arguments.insert(arguments.end(), functor.words.begin(), functor.words.end());
  KernelSource source = instantiate(site.target.is_cuda(), "sparse/" + header,
                                    header + functor.suffix, instance, functor.definition);
  source.header = header;
  return {std::move(source), std::move(arguments)};
}

Expr multiply_lines(const Lines& lines, const Expr& data, const Expr& dense, DType dtype) {
  return fold_lines(kMultiplyLines, lines, data, dense, dtype);
}

Expr sum_lines(const Lines& lines, const Expr& data, DType dtype) {
  return fold_lines(kSumLines, lines, data, {}, dtype);
}

Expr max_lines(const Lines& lines, const Expr& data) {
  return fold_lines(kMaxLines, lines, data, {}, data->dtype);
}

}  // namespace vj
