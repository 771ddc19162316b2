#include "schedule/cuda/products.h"

#include <cmath>

#include "base/error.h"
#include "schedule/cuda/candidates.h"
#include "schedule/cuda/product_cost.h"
#include "schedule/cuda/registers.h"
#include "schedule/loop_order.h"

namespace vj {
namespace {

// Of the time with the library, which compiles nothing. With nothing to fuse, it must be a poor
// case for the library.
constexpr double kWorthFusing = 0.95, kWorthGenerating = 0.7;
constexpr int kMaxStages = 6, kMaxEpilogueVectors = 4;
constexpr int kLeastNarrowedWidth = 2;  // of vectors that are narrowed to save registers
constexpr int kTotalBytes = 4;          // of each total of a column
constexpr int64_t kMaxStrip = 256, kLeastTurns = 3;
constexpr int kTileRegisters = 12;              // beside those of a column kernel
constexpr double kInstructionsToRegister = 16;  // for the temporaries of long functions
constexpr size_t kOwnWords = 128;               // of arguments, beside the epilogue's
constexpr int64_t kMaxTraversalStride = 8;
constexpr int64_t kGroupedBlocks = 16;  // of mma.sync, at most, for each multiprocessor

bool is_aligned(const Gemm::Operand& operand) {
  return (operand.alignment | 2 * operand.leading | 2 * operand.batch_stride) % kVectorBytes == 0;
}

// A tensor map's strides must rise.
bool has_nested_strides(const Gemm::Operand& operand, int64_t rows, int64_t columns) {
  return operand.batch_stride == 0 ||
         operand.batch_stride >= operand.leading * (operand.transposed ? columns : rows);
}

// A tensor map has 16 bits for the corners of all axes, and likewise a load for a tap's offsets.
bool fits_a_tensor_map(const Gemm::Patches& patches) {
  const int64_t half = int64_t{1} << (16 / patches.axes.size() - 1);
  return std::ranges::all_of(patches.axes, [&](const Convolution::Axis& axis) {
    const auto [lower, upper, stride] = traversal_of(axis);
    return std::min(lower, upper) >= -half && std::max(lower, upper) < half &&
           stride <= kMaxTraversalStride && axis.span() <= 2 * half;
  });
}

bool has_tensor_maps(const Gemm& gemm) {
  return (gemm.patches ? fits_a_tensor_map(*gemm.patches)
                       : has_nested_strides(gemm.a, gemm.m, gemm.k)) &&
         has_nested_strides(gemm.b, gemm.k, gemm.n);
}

int64_t tiles_down(const Gemm& gemm) { return ceil_div(gemm.tiled_rows(), kTileRows); }

bool is_large(const Gemm& gemm) {
  return gemm.m > 1 && gemm.n > 1 && gemm.batch * gemm.m * gemm.n >= kLargeSpace;
}

// That a block may have, in bytes.
int shared_memory_of(const Target& target) {
  return (target.capability == 80                              ? 163
          : target.capability >= 90 && target.capability < 120 ? 227
                                                               : 99)
         << 10;
}

// Of the buffer in which warps join a column's totals.
int totals_bytes(const Kernel& kernel, int threads, int columns) {
  return kernel.is_elementwise() ? 0 : (threads / kWarp + 1) * columns * kTotalBytes;
}

// As CUDA's functions of doubles do, which complex numbers use too. See wgmma_product.h.
bool may_make_calls(const Kernel& kernel) {
  const auto is_wide = [](DType dtype) { return dtype == DType::Float64 || is_complex(dtype); };
  return std::ranges::any_of(kernel.values, [&](const Value& value) {
    return is_wide(value.dtype) || is_wide(value.computed_in.value_or(value.dtype));
  });
}

// Whether its vectors lie along the product's columns. It has one Product value.
bool follows_transpose(const Kernel& epilogue) {
  return std::ranges::find(epilogue.values, Opcode::Product, &Value::code)->address.steps.back() !=
         1;
}

Gemm transpose_of(Gemm gemm) {
  std::swap(gemm.m, gemm.n);
  std::swap(gemm.a, gemm.b);
  gemm.a.transposed = !gemm.a.transposed, gemm.b.transposed = !gemm.b.transposed;
  return gemm;
}

std::vector<ProductSchedule> tiles_for(const Kernel& epilogue, const Gemm& given,
                                       const Target& target) {
  const bool swaps = follows_transpose(epilogue);
  const Gemm gemm = swaps ? transpose_of(given) : given;
  std::vector<ProductSchedule> found;
  const int of_mma_sync = kMmaSyncStages * stage_bytes(kMmaSyncColumns) + kLineOfBoxBytes;
  if (of_mma_sync + totals_bytes(epilogue, kMmaSyncThreads, kMmaSyncColumns) <=
      shared_memory_of(target))
    found.push_back(
        {gemm, swaps, MainLoop::MmaSync, kMmaSyncColumns, kMmaSyncStages, 1, of_mma_sync});
  if (!has_wgmma_for(gemm, target) || may_make_calls(epilogue) || !has_tensor_maps(gemm))
    return found;
  // A cluster's tiles must have the same columns of the same matrix.
  const bool has_pairs =
      gemm.grouping != Grouping::Rows && gemm.phases() == 1 && tiles_down(gemm) % 2 == 0;
  for (const int columns : {256, 128, 64}) {
    if (gemm.dtype_of_b && columns != kFp8Columns) continue;
    const int others = kBoxAlignment + kTileRows * result_pitch(columns, size_of(gemm.result)) +
                       2 * kMaxStages * kBarrierBytes;
    const int room =
        shared_memory_of(target) - totals_bytes(epilogue, kWgmmaEpilogueThreads, columns) - others;
    const int stages = std::min(room / stage_bytes(columns), kMaxStages);
    for (const int cluster : {1, 2}) {
      if (stages < 3 || (cluster > 1 && !has_pairs) || columns < cluster * kBoxSide) continue;
      found.push_back({gemm, swaps, MainLoop::Wgmma, columns, stages, cluster,
                       others + stages * stage_bytes(columns)});
    }
  }
  return found;
}

// Also sets the splits, blocks and estimate, which follow from the strip.
void set_strip(Schedule& s, ProductSchedule product, int64_t strip, const Tally& tally,
               const Target& target) {
  product.strip = strip;
  const Gemm& gemm = product.gemm;
  s.splits = gemm.batch * gemm.phases() * tiles_down(gemm) / strip;
  if (gemm.grouping == Grouping::Rows) s.splits += std::min(gemm.groups, gemm.m) / 2;  // about
  product.blocks = s.row_tiles * s.splits;
  if (gemm.grouping == Grouping::Rows)
    product.blocks = std::min(product.blocks, kGroupedBlocks * target.processors);
  if (product.loop == MainLoop::Wgmma)
    product.blocks =
        std::min<int64_t>(product.blocks, target.processors / product.cluster * product.cluster);
  s.product = product;
  s.cost.time = fused_product_time(s, product, tally, target);
}

// A longer strip has fewer totals to publish, but may leave multiprocessors idle.
void choose_strip(Schedule& s, const ProductSchedule& product, const Tally& tally,
                  const Target& target) {
  const int64_t down = tiles_down(product.gemm) / product.cluster;
  std::pair<double, int64_t> best{INFINITY, 1};
  const bool has_strips =
      product.loop == MainLoop::Wgmma && product.gemm.grouping != Grouping::Rows;
  for (int64_t strip = 1; strip <= (has_strips ? std::min(down, kMaxStrip) : 1); ++strip) {
    if (down % strip != 0) continue;
    // Phases are unequal, so each block must get each of them several times.
    if (strip > 1 && product.gemm.phases() > 1 &&
        s.row_tiles * down / strip < kLeastTurns * target.processors)
      break;
    set_strip(s, product, strip, tally, target);
    best = std::min(best, {s.cost.time, strip});
  }
  set_strip(s, product, best.second, tally, target);
}

// The epilogue is scheduled as a column kernel, with a split for each strip.
std::optional<FusedProduct> schedule_with(const ProductSchedule& product, const Kernel& given,
                                          int most_width, const Target& target) {
  Kernel kernel = given;
  Schedule s{.layout = Template::Column, .product = product};
  s.values.resize(kernel.values.size());
  s.stores.resize(kernel.stores.size(), Access::Scalar);
  apply(Form{Template::Column}, s, kernel);
  s.vector_width = std::min(widths_of(kernel, s, false).aligned, most_width);
  choose_accesses(s, kernel);

  const bool is_wgmma = product.loop == MainLoop::Wgmma;
  const int threads = is_wgmma ? kWgmmaEpilogueThreads : kMmaSyncThreads;
  apply(Division{Strategy::Split, threads, threads * s.vector_width / product.columns, 1}, s,
        kernel);
  complete_schedule(s, kernel, target);
  for (const VectorAccess& access : vector_accesses(kernel)) {
    if (access.is_load() && access.streams()) s.values[access.load].prefetched = true;
  }
  if ((s.scratch_bytes > 0 && s.row_tiles > kCounterCount) ||
      count_arguments(kernel, s) + kOwnWords > kMaxArgumentWords)
    return std::nullopt;

  Tally tally = tally_of(kernel, s, true);
  tally.loaded += std::max(s.vector_width * size_of(product.gemm.result) / 4, 1);
  const auto fits = [&] {
    const double likely = likely_registers(kernel, s, tally) + kTileRegisters +
                          (product.gemm.phases() > 1 ? 2 * s.vectors + 4 : 0) +
                          tally.instructions / kInstructionsToRegister;
    return std::max<double>(registers_needed(kernel, s, tally), likely) <=
           (is_wgmma ? epilogue_registers(product.columns, size_of(product.gemm.dtype))
                     : kMaxRegisters);
  };
  // To fit its registers, it takes fewer vectors, and then narrower ones.
  s.vectors = kMaxEpilogueVectors;
  while (s.vectors > 1 && !fits()) s.vectors /= 2;
  if (!fits() && s.vector_width <= kLeastNarrowedWidth) return std::nullopt;
  if (!fits()) return schedule_with(product, given, s.vector_width / 2, target);
  choose_strip(s, product, tally, target);
  s.scratch_bytes *= s.splits;
  return FusedProduct{std::move(kernel), std::move(s)};
}

// Threads past the product's edges compute from sums that are not its own, so they must check
// nothing.
bool suits_an_epilogue(const Kernel& kernel) {
  const auto is_unsuited = [](const Value& value) {
    return value.code == Opcode::Check || value.code == Opcode::Scan ||
           (value.code == Opcode::Reduce &&
            (value.bytes() != kTotalBytes || value.state_bytes() > 0));
  };
  const auto is_contiguous = [&](const Store& store) {
    return store.address.steps.back() == 1 && kernel.is_sole(store);
  };
  const auto is_strided = [](const VectorAccess& access) {
    return access.streams() && std::abs(access.address->steps.back()) > 1;
  };
  return kernel.residence == Residence::Any && count_passes(kernel) == 1 &&
         std::ranges::none_of(kernel.values, is_unsuited) &&
         std::ranges::all_of(kernel.stores, is_contiguous) &&
         std::ranges::none_of(vector_accesses(kernel), is_strided);
}

std::vector<std::optional<FusedProduct>> candidates_for(const Kernel& epilogue, const Gemm& gemm,
                                                        const Target& target) {
  std::vector<std::optional<FusedProduct>> candidates;
  for (const ProductSchedule& product : tiles_for(epilogue, gemm, target)) {
    if (std::optional<FusedProduct> fused = schedule_with(product, epilogue, kMaxWidth, target))
      candidates.push_back(std::move(fused));
  }
  return candidates;
}

// With no epilogue.
double product_time(const Gemm& gemm, const Target& target) {
  if (gemm.is_plain()) return library_time(gemm, target);
  double least = INFINITY;
  for (const auto& plain : candidates_for(plain_epilogue(0, gemm), gemm, target))
    least = std::min(least, plain.value().schedule.cost.time);
  return least;
}

}  // namespace

bool can_generate(const Gemm& gemm, const Target& target) {
  if (!gemm.is_plain() && target.is_cuda()) {
    if (gemm.dtype_of_b ? target.has_fp8_products() : target.has_mma_sync()) return true;
    fail(ErrorKind::Value, "these Vars' products need tensor cores that {} lacks", target.arch);
  }
  const int64_t tiles = gemm.batch * ceil_div(gemm.m, kTileRows) * ceil_div(gemm.n, kBoxSide);
  return target.has_mma_sync() && size_of(gemm.dtype) == 2 && is_large(gemm) &&
         is_aligned(gemm.a) && is_aligned(gemm.b) &&
         std::max({tiles, gemm.m, gemm.n, gemm.k}) <= kMaxProductCount;
}

bool make_epilogue(Kernel& kernel, int product, const Gemm& gemm, bool is_kept) {
  const auto is_read = [&](const Value& value) { return value.node == product; };
  const auto read = std::ranges::find_if(kernel.values, is_read);
  if (!is_large(gemm) || std::ranges::count_if(kernel.values, is_read) != 1 ||
      !read->is_direct_load() || point_count(kernel.axes) != gemm.batch * gemm.m * gemm.n ||
      !follow_matrix(kernel, read->address, gemm.n))
    return false;
  read->code = Opcode::Product;
  kernel.nodes.insert(std::ranges::lower_bound(kernel.nodes, product), product);
  const auto value = static_cast<int>(read - kernel.values.begin());
  if (is_kept) kernel.stores.push_back({product, read->dtype, value, true, read->address});
  // The totals of a column need a known number of strips.
  return suits_an_epilogue(kernel) &&
         (gemm.grouping != Grouping::Rows || kernel.is_elementwise()) &&
         ((gemm.batch == 1 && gemm.is_plain()) || !follows_transpose(kernel));
}

Kernel plain_epilogue(int product, const Gemm& gemm) {
  const Address address{0, {gemm.n, 1}};
  return {.axes = {{gemm.batch * gemm.m, true}, {gemm.n}},
          .values = {{.code = Opcode::Product,
                      .dtype = gemm.result,
                      .node = product,
                      .address = address}},
          .stores = {{product, gemm.result, 0, true, address}},
          .nodes = {product}};
}

std::optional<FusedProduct> choose_product_schedule(const Kernel& epilogue, const Gemm& gemm,
                                                    double time_alone, const Target& target,
                                                    int rank) {
  std::vector<std::optional<FusedProduct>> candidates = candidates_for(epilogue, gemm, target);
  if (gemm.is_plain() || time_alone > 0) candidates.emplace(candidates.begin());  // the alternative
  const double unfused = product_time(gemm, target) + time_alone;
  const double limit = unfused * (!gemm.is_plain() ? 1
                                  : time_alone > 0 ? kWorthFusing
                                                   : kWorthGenerating);
  std::ranges::stable_sort(candidates, {}, [&](const std::optional<FusedProduct>& fused) {
    return fused ? fused->schedule.cost.time : limit;
  });
  std::optional<FusedProduct>& chosen = candidates[rank % candidates.size()];
  if (chosen) {
    chosen->schedule.candidates = static_cast<int>(candidates.size());
    chosen->schedule.product->unfused_time = unfused;
  }
  return std::move(chosen);
}

}  // namespace vj
