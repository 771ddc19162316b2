#include "schedule/cuda/products.h"

#include <cmath>

#include "base/error.h"
#include "schedule/cuda/candidates.h"
#include "schedule/cuda/product_cost.h"
#include "schedule/cuda/product_tiles.h"
#include "schedule/cuda/registers.h"
#include "schedule/loop_order.h"

namespace vj {
namespace {

// Of the time with the library, which compiles nothing. With nothing to fuse, it must be a poor
// case for the library.
constexpr double kWorthFusing = 0.95, kWorthGenerating = 0.7;
constexpr int kMaxEpilogueVectors = 4;
constexpr int kLeastNarrowedWidth = 2;  // of vectors that are narrowed to save registers
constexpr int64_t kMaxStrip = 256, kLeastTurns = 3;
constexpr int kTileRegisters = 12;              // beside those of a column kernel
constexpr double kInstructionsToRegister = 16;  // for the temporaries of long functions
constexpr size_t kOwnWords = 128;       // of arguments, at most, beside those of its functors
constexpr int64_t kGroupedBlocks = 16;  // of mma.sync, at most, for each multiprocessor

constexpr int64_t kLeastSkinnySide = 64, kMaxSplits = 32;
// Past this, the tensor cores are the limit, and each element would be computed many times.
constexpr int64_t kMaxSideBesidePrologue = 512;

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

// More blocks have more loads on their way, but must then add up their sums.
void choose_splits(Schedule& s, ProductSchedule product, const Target& target) {
  const int64_t tiles = product.gemm.batch * tiles_down(product.gemm, product.rows) * s.row_tiles;
  const int registers = skinny_registers(product);
  s.cost.time = INFINITY;
  for (int64_t splits = 1; splits <= (tiles <= kCounterCount ? kMaxSplits : 1); ++splits) {
    product.splits = splits, product.blocks = tiles * splits;
    // A third block hides the arithmetic on narrow weights. With others it only crowds L1.
    const bool wants_three =
        product.prologues[1]->bytes < 2 && product.blocks > 2 * int64_t{target.processors};
    const int resident = std::min(resident_skinny_blocks(registers), wants_three ? 3 : 2);
    const double time = skinny_time(product, resident, target);
    if (time < s.cost.time)
      s.cost.time = time, s.product = product, s.splits = splits, s.resident_blocks = resident;
  }
  if (s.splits > 1)
    s.scratch_bytes = tiles * s.splits * product.rows * product.columns * kTotalBytes;
}

size_t count_words(const Kernel& epilogue, const Schedule& s, const ProductSchedule& product) {
  size_t words = kOwnWords + count_arguments(epilogue, s);
  for (const auto& prologue : product.prologues)
    words += prologue ? count_arguments(prologue->kernel, prologue->schedule) : 0;
  return words;
}

// The epilogue is scheduled as a column kernel, with a split for each strip.
std::optional<FusedProduct> schedule_with(const ProductSchedule& product, const Kernel& given,
                                          int most_width, const Target& target) {
  const bool is_wgmma = product.loop == MainLoop::Wgmma;
  const int threads = is_wgmma ? kWgmmaEpilogueThreads : product.threads();
  const int columns = product.epilogue_columns();
  Kernel kernel = given;
  Schedule s{.layout = Template::Column, .product = product};
  s.values.resize(kernel.values.size());
  s.stores.resize(kernel.stores.size(), Access::Scalar);
  apply(Form{Template::Column}, s, kernel);
  s.vector_width = std::min({widths_of(kernel, s, false).aligned, most_width,
                             std::max(product.rows * columns / threads, 1)});
  choose_accesses(s, kernel);
  apply(Division{Strategy::Split, threads, threads * s.vector_width / columns, 1}, s, kernel);
  s.row_tiles = ceil_div(product.gemm.n, product.columns_of_one());
  complete_schedule(s, kernel, target);
  for (const VectorAccess& access : vector_accesses(kernel)) {
    if (access.is_load())
      s.values[access.load].prefetched = access.streams() && product.loop != MainLoop::Skinny;
  }
  if ((s.scratch_bytes > 0 && s.row_tiles > kCounterCount) ||
      count_words(kernel, s, product) > kMaxArgumentWords)
    return std::nullopt;
  if (product.loop == MainLoop::Skinny) {
    s.vectors = std::clamp(product.rows / s.threads_per_row, 1, kMaxEpilogueVectors);
    choose_splits(s, product, target);
    return FusedProduct{std::move(kernel), std::move(s)};
  }

  Tally tally = tally_of(kernel, s, true);
  tally.loaded += product.products * std::max(s.vector_width * size_of(product.gemm.result) / 4, 1);
  const auto fits = [&] {
    const double likely = likely_registers(kernel, s, tally) + kTileRegisters +
                          (product.gemm.phases() > 1 ? 2 * s.vectors + 4 : 0) +
                          tally.instructions / kInstructionsToRegister;
    return std::max<double>(registers_needed(kernel, s, tally), likely) <=
           (is_wgmma ? epilogue_registers(product.columns, size_of(product.gemm.dtype),
                                          product.gemm.patches && product.gemm.a.transposed)
                     : kMaxRegisters);
  };
  // To fit its registers, it takes fewer vectors, and then narrower ones.
  s.vectors = std::min(kMaxEpilogueVectors, kTileRows / s.threads_per_row);
  while (s.vectors > 1 && !fits()) s.vectors /= 2;
  if (!fits() && s.vector_width <= kLeastNarrowedWidth) return std::nullopt;
  if (!fits()) return schedule_with(product, given, s.vector_width / 2, target);
  choose_strip(s, product, tally, target);
  if (kernel.joins_rows)
    s.scratch_bytes =
        kernel.count(Opcode::Reduce) * s.row_tiles * threads / kWarp * kScratchWordBytes;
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
    return (store.address.steps.back() == 1 || (kernel.joins_rows && !store.per_element)) &&
           kernel.is_sole(store);
  };
  const auto is_strided = [](const VectorAccess& access) {
    return access.streams() && std::abs(access.address->steps.back()) > 1;
  };
  return kernel.residence == Residence::Any && count_passes(kernel) == 1 &&
         std::ranges::none_of(kernel.values, is_unsuited) &&
         std::ranges::all_of(kernel.stores, is_contiguous) &&
         std::ranges::none_of(vector_accesses(kernel), is_strided);
}

using Candidates = std::vector<std::optional<FusedProduct>>;

// `unfused` is the estimate for each product alone, and `time_alone` for the epilogue.
void add_candidates(Candidates& candidates, const ProductSite& site, double unfused,
                    double time_alone, const Target& target) {
  for (ProductSchedule& product : tiles_for(site, target)) {
    product.unfused_time = product.products * unfused + time_alone;
    for (const auto& prologue : product.prologues)
      product.unfused_time += prologue ? prologue->saved_time : 0;
    if (std::optional<FusedProduct> fused =
            schedule_with(product, site.epilogue, kMaxWidth, target))
      candidates.push_back(std::move(fused));
  }
}

double saving_of(const FusedProduct& fused) {
  return fused.schedule.product.value().unfused_time - fused.schedule.cost.time;
}

// Of its best kernel with no epilogue, against one that takes `unfused`.
double plain_saving(const ProductSite& site, double unfused, const Target& target) {
  Candidates plain;
  add_candidates(plain, {site.gemm, plain_epilogue(0, site.gemm), site.operands}, unfused, 0,
                 target);
  double most = -INFINITY;
  for (const auto& fused : plain) most = std::max(most, saving_of(fused.value()));
  return most;
}

}  // namespace

bool is_skinny(const Gemm& gemm) {
  return gemm.is_plain() && gemm.m <= kMaxSkinnyProductRows &&
         std::min(gemm.n, gemm.k) >= kLeastSkinnySide &&
         gemm.batch * gemm.k * gemm.n >= kLeastSkinnyOperand;
}

bool could_compute(const Gemm& gemm, bool is_left) {
  return gemm.is_plain() &&
         (is_skinny(gemm) || (is_left ? gemm.n : gemm.m) <= kMaxSideBesidePrologue);
}

bool can_generate(const Gemm& gemm, const Target& target) {
  if (!gemm.is_plain() && target.is_cuda()) {
    if (gemm.dtype_of_b ? target.has_fp8_products() : target.has_mma_sync()) return true;
    fail(ErrorKind::Value, "these Vars' products need tensor cores that {} lacks", target.arch);
  }
  const int64_t tiles = is_skinny(gemm)
                            ? gemm.batch * ceil_div(gemm.m, 8) * ceil_div(gemm.n, 8)
                            : gemm.batch * tiles_down(gemm) * ceil_div(gemm.n, kBoxSide);
  return target.has_mma_sync() && size_of(gemm.dtype) == 2 && !gemm.adds &&
         (is_large(gemm) || is_skinny(gemm)) &&
         std::max({tiles, gemm.m, gemm.n, gemm.k}) <= kMaxProductCount;
}

bool make_epilogue(Kernel& kernel, std::span<const ReadProduct> products, const Gemm& gemm) {
  if (!(is_large(gemm) || is_skinny(gemm)) ||
      point_count(kernel.axes) != gemm.batch * gemm.m * gemm.n)
    return false;
  std::vector<int> reads;  // values
  for (const auto& [node, is_kept] : products) {
    const auto read = std::ranges::find(kernel.values, node, &Value::node);
    if (std::ranges::count(kernel.values, node, &Value::node) != 1 || !read->is_direct_load() ||
        (!reads.empty() && read->address != kernel.values[reads.front()].address))
      return false;
    read->code = Opcode::Product;
    read->field = static_cast<int>(reads.size());
    reads.push_back(static_cast<int>(read - kernel.values.begin()));
    kernel.nodes.insert(std::ranges::lower_bound(kernel.nodes, node), node);
  }
  if (!follow_matrix(kernel, kernel.values[reads.front()].address, gemm.n)) return false;
  for (const int v : reads) {
    const Value& read = kernel.values[v];
    if (products[read.field].is_kept)
      kernel.stores.push_back({read.node, read.dtype, v, true, read.address});
  }
  // The totals of a column need a known number of strips.
  return suits_an_epilogue(kernel) &&
         (gemm.grouping != Grouping::Rows || kernel.is_elementwise()) &&
         ((gemm.batch == 1 && gemm.is_plain() && products.size() == 1) ||
          !follows_transpose(kernel));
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

// Each candidate is ranked by what it saves. A product that it leaves out may still save something.
std::optional<FusedProduct> choose_product_schedule(std::span<const ProductSite> sites,
                                                    double time_alone, const Target& target,
                                                    int rank) {
  const ProductSite& site = sites.front();
  const bool has_library = site.gemm.is_plain(), is_fused = time_alone > 0;
  const double unfused =
      has_library ? library_time(site.gemm, target) : -plain_saving(site, 0, target);
  const double apart =
      is_fused && !site.operands.empty() ? std::max(plain_saving(site, unfused, target), 0.0) : 0;
  const double worth = !has_library                         ? 1
                       : is_fused || !site.operands.empty() ? kWorthFusing
                                                            : kWorthGenerating;

  Candidates candidates;
  if (has_library || is_fused) candidates.emplace_back();  // the alternative
  for (const ProductSite& each : sites)
    add_candidates(candidates, each, unfused, time_alone, target);
  const auto count = static_cast<double>(sites.size());
  std::ranges::stable_sort(
      candidates, std::greater(), [&](const std::optional<FusedProduct>& fused) {
        return fused ? saving_of(*fused) + (count - fused->schedule.product->products) * apart
                     : std::max((1 - worth) * (unfused + time_alone), count * apart);
      });
  std::optional<FusedProduct>& chosen = candidates[rank % candidates.size()];
  if (chosen) chosen->schedule.candidates = static_cast<int>(candidates.size());
  return std::move(chosen);
}

}  // namespace vj
