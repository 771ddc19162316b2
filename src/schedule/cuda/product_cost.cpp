#include "schedule/cuda/product_cost.h"

#include <cmath>

#include "schedule/cost.h"
#include "schedule/cuda/product_tiles.h"
#include "schedule/cuda/split_k.h"

namespace vj {
namespace {

constexpr double kLibraryStartTime = 3000, kProductStartTime = 1500;

// In operations for each multiprocessor and nanosecond, at the clock that a busy Hopper keeps. The
// library's are guesses on other GPUs: it has only mma.sync too, but on sm_100 and its kin.
constexpr double kHopperRate = 5300, kMmaSyncLibraryRate = 3300, kBlackwellRate = 10600;
constexpr double kWgmmaRate = 5500, kMmaSyncRate = 3200, kFmaRate = 285, kFmaLibraryRate = 340;
constexpr double kLeastPaidColumns = 117;  // fewer wait for the loads of their rows
constexpr double kSecondPartColumns = 16;  // that an uneven second wgmma costs beside its own
constexpr double kIdleBoost = 0.29;        // of the clock, as multiprocessors are left idle
// The library has no quick kernel for a result whose rows are not aligned.
constexpr double kEvenRowsSlowdown = 2, kOddRowsSlowdown = 9;

// Of loading a line of a box, and one that straddles two cache lines or the matrix's end.
constexpr double kBoxLineTime = 0.03, kSplitLineTime = 2.1;
constexpr double kSplitPatchesSlowdown = 1.8;
constexpr double kPairedPatchesSlowdown = 1.05;  // in a cluster
constexpr double kHandoverTime = 2.7;            // for each column of a tile

// Of an epilogue, which has few warps to choose from.
constexpr double kEpilogueRate = 154, kChunkLatency = 480, kTileTime = 200;
constexpr double kStripTime = 430, kTotalsTime = 1300;
constexpr double kTotalsStall = 600;  // of the sums too
// With fewer elements in a chunk, it has fewer instructions to choose from as well.
constexpr double kFullChunk = 32, kShortChunkSlowdown = 1.25;
constexpr double kEpiloguePower = 0.39;  // of its arithmetic's time, that it slows the sums by
constexpr double kExposedShare = 0.7;    // of its time, that a second block does not hide

// Of prologues, and of skinny products.
constexpr double kPrologueRate = 180, kLoadLatency = 650, kExposedLoads = 0.25;
constexpr double kWarpInstructionTime = 1.2, kSkinnyCacheRate = 50;
constexpr double kSkinnyEndTime = 900, kSplitTime = 1200, kTimeOfEachSplit = 60;
constexpr double kSkinnyMemorySlowdown = 1.03, kSkinnyLibrarySlowdown = 1.05;
constexpr double kSplitLinesSlowdown = 1.2;  // if b's rows do not start cache lines
constexpr double kEntryTime = 0.8;  // of adding up each of a tile's sums, past its first 8 rows
constexpr double kUnevenSlowdown = 1.15;  // of split blocks, some of which crowd a multiprocessor
constexpr double kLoneMemoryRate = 29;    // of one multiprocessor, while others are idle

constexpr int64_t kWavesTried = 6;  // of blocks, for split-K

double smooth_maximum(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

double memory_time(const ProductSchedule& product, double bytes_of_result, const Target& target) {
  const Gemm& gemm = product.gemm;
  const auto bytes_of = [&](int i, int64_t side) {
    const auto elements = static_cast<double>(side * gemm.k);
    if (product.prologues[i]) return product.prologues[i]->bytes * elements * gemm.batch;
    return size_of(gemm.dtype) * elements *
           ((i == 0 ? gemm.a : gemm.b).batch_stride == 0 ? 1 : gemm.matrices());
  };
  // A stride may leave pixels out.
  const double of_a =
      gemm.patches
          ? static_cast<double>(
                size_of(gemm.dtype) * gemm.whole_products() *
                std::min(gemm.patches->pixels(), gemm.patches->positions() * gemm.patches->taps()) *
                gemm.patches->channels)
          : bytes_of(0, gemm.m);
  const double bytes = of_a + product.products * bytes_of(1, gemm.n) +
                       bytes_of_result * static_cast<double>(gemm.batch * gemm.m * gemm.n);
  return bytes / kMemoryRate / target.processors;
}

// For each step of mma.sync. A block waits for its loads, and the other one hides part of that.
double prologue_time(const Prologue& prologue) {
  const double rounds =
      static_cast<double>(kBoxSide) / (prologue.schedule.vectors * prologue.elements());
  return kTileRows * kBoxSide * prologue.instructions / kPrologueRate +
         kExposedLoads * kLoadLatency * rounds * (prologue.only_moves ? 0.3 : 1) * prologue.trips;
}

// Whether rows of so many elements straddle cache lines, or the halves of those that are loaded.
bool straddles(const Gemm& gemm, int64_t elements) {
  return elements * size_of(gemm.dtype) % (kLineBytes / gemm.halves()) != 0;
}

// Of one tile's sums, if this share of the multiprocessors is `busy`.
double sums_time(const ProductSchedule& product, double busy) {
  const Gemm& gemm = product.gemm;
  const auto loaded_columns =
      static_cast<int>(ceil_div(boxes_for(product.columns), product.cluster)) * kBoxSide;
  // The rates count a line of terms as kBoxSide, whatever their dtype.
  const double rate = gemm.dtype == DType::Float32 && !gemm.tf32 ? 2 * kFmaRate
                      : product.loop == MainLoop::MmaSync        ? kMmaSyncRate
                                                                 : kWgmmaRate;
  const bool is_uneven = product.columns > 2 * kBoxSide && product.columns % kBoxSide != 0;
  const double columns =
      std::max(product.columns + (is_uneven ? kSecondPartColumns : 0), kLeastPaidColumns);
  double step = 2.0 * kTileRows * columns * kBoxSide / rate * (1 - kIdleBoost * (1 - busy));
  // Boxes past the last column are not loaded.
  const double filled =
      std::min(static_cast<double>(round_up(gemm.n, kBoxSide)) /
                   static_cast<double>(round_up(gemm.n, product.columns_of_one())),
               1.0);
  const double rows = kTileRows * (gemm.patches ? kSplitPatchesSlowdown : 1);
  const double split = gemm.m < kBoxSide
                           ? 2 * kTileRows
                           : (straddles(gemm, gemm.a.leading) ? rows : 0) +
                                 (straddles(gemm, gemm.b.leading) ? filled * loaded_columns : 0);
  if (product.loop == MainLoop::Wgmma) step = std::max(step, split * kSplitLineTime);
  step += (kTileRows + loaded_columns + split * 4) * kBoxLineTime;
  if (gemm.patches && product.cluster > 1) step *= kPairedPatchesSlowdown;
  for (const auto& prologue : product.prologues) step += prologue ? prologue_time(*prologue) : 0;
  const int64_t terms = gemm.shares_out_terms() ? gemm.part() : gemm.k;
  const auto steps = static_cast<double>(ceil_div(terms, terms_of_step(size_of(gemm.dtype))));
  return steps / static_cast<double>(gemm.phases()) * step + kHandoverTime * product.columns;
}

}  // namespace

double library_time(const Gemm& gemm, const Target& target) {
  const double narrow = target.has_wgmma()            ? kHopperRate
                        : target.capability / 20 == 5 ? kBlackwellRate
                                                      : kMmaSyncLibraryRate;
  const double rate = size_of(gemm.dtype) < 4 ? narrow : gemm.tf32 ? narrow / 2 : kFmaLibraryRate;
  const int64_t row_bytes = gemm.n * size_of(gemm.result);
  const double slowdown = row_bytes % kVectorBytes == 0 ? 1
                          : row_bytes % 4 == 0          ? kEvenRowsSlowdown
                                                        : kOddRowsSlowdown;
  const double operations = 2 * static_cast<double>(gemm.batch * gemm.m * gemm.n) * gemm.k;
  const double memory = memory_time({gemm}, size_of(gemm.result), target) *
                        (gemm.m <= kTileRows ? kSkinnyLibrarySlowdown : 1);
  return kLibraryStartTime +
         smooth_maximum(slowdown * operations / rate / target.processors, memory);
}

double skinny_time(const ProductSchedule& product, int resident, const Target& target) {
  const Gemm& gemm = product.gemm;
  const Prologue &a = *product.prologues[0], &b = *product.prologues[1];
  const int64_t each = ceil_div(product.blocks, target.processors);
  const auto waves = static_cast<double>(ceil_div(each, resident));
  const auto steps = static_cast<double>(ceil_div(
      ceil_div(gemm.k, product.step_terms()), product.splits * kSkinnyWarps / product.products));
  const double of_b = product.step_terms() * product.columns_of_one();
  const double of_a = a.is_hoisted() ? 0 : product.step_terms() * product.rows;
  const double hoisted = a.is_hoisted() ? static_cast<double>(gemm.m * gemm.k) : 0;
  const double hoisted_work =
      hoisted * std::max(a.instructions / kPrologueRate, a.bytes / kSkinnyCacheRate);
  const double instructions = of_b * b.instructions + of_a * a.instructions;
  const double bytes =
      of_b * b.bytes + of_a * a.bytes * std::min(static_cast<double>(gemm.m) / product.rows, 1.0);
  const double work = std::max({instructions / kPrologueRate, bytes / kSkinnyCacheRate,
                                2 * of_b * product.rows / kMmaSyncRate}) *
                      steps * static_cast<double>(each * kSkinnyWarps);
  const int trips = a.is_hoisted() ? b.trips : std::max(a.trips, b.trips);
  const double waiting =
      waves * steps * (kLoadLatency * trips + kWarpInstructionTime * instructions / kWarp);
  const double starting = a.is_hoisted() ? kLoadLatency * a.trips + resident * hoisted_work : 0;
  const double joining =
      product.splits > 1 ? kSplitTime + kTimeOfEachSplit * static_cast<double>(product.splits) : 0;
  const double ending = kSkinnyEndTime + kEntryTime * (product.rows - 8) * product.columns;
  const double own = starting + ending + joining;  // of each block
  const double memory =
      memory_time(product, size_of(gemm.result), target) *
      (straddles(gemm, b.has_terms_along ? gemm.k : gemm.n) ? kSplitLinesSlowdown
                                                            : kSkinnyMemorySlowdown) *
      (product.splits > 1 && each > 1 ? kUnevenSlowdown : 1);
  return kProductStartTime + own +
         smooth_maximum(smooth_maximum(work + static_cast<double>(each) * hoisted_work,
                                       waiting + (waves - 1) * own),
                        memory);
}

int64_t choose_parts(const Gemm& gemm, int64_t least, const Target& target) {
  const bool is_wgmma = has_wgmma_for(gemm, target);
  ProductSchedule product{gemm, false, is_wgmma ? MainLoop::Wgmma : MainLoop::MmaSync, 0, 0, 1, 0};
  const int resident = is_wgmma ? 1 : 2;
  const int64_t blocks = int64_t{resident} * target.processors;  // at once
  const double of_part = 2.0 * size_of(gemm.result) *
                         static_cast<double>(gemm.batch * gemm.m * gemm.n) / kMemoryRate /
                         target.processors;
  std::pair<double, int64_t> best{INFINITY, least};
  // Wider tiles of float32 sums would leave too few stages.
  for (const int most : {2 * kBoxSide, 3 * kBoxSide}) {
    product.columns = is_wgmma ? even_width(gemm, most) : kMmaSyncColumns;
    const int64_t tiles =
        gemm.batch * ceil_div(gemm.m, kTileRows) * ceil_div(gemm.n, product.columns);
    const int64_t first = ceil_div(least * tiles, blocks);
    for (int64_t waves = first; waves < first + kWavesTried; ++waves) {
      product.gemm.groups = std::max(waves * blocks / tiles, least);
      const int64_t parts = ceil_div(gemm.k, product.gemm.part());
      const double time =
          static_cast<double>(waves * resident) * (sums_time(product, 1) + kStripTime) +
          static_cast<double>(parts) * of_part;
      best = std::min(best, {time, parts});
    }
  }
  return best.second;
}

double fused_product_time(const Schedule& s, const ProductSchedule& product, const Tally& tally,
                          const Target& target) {
  const double each = static_cast<double>(s.row_tiles * s.splits) / target.processors;
  const auto strip = static_cast<double>(product.strip);
  const double tiles = std::ceil(each) * strip, sums = sums_time(product, each / std::ceil(each));

  const double arithmetic = kTileRows * product.epilogue_columns() * tally.instructions /
                            kEpilogueRate *
                            (s.vectors * s.vector_width < kFullChunk ? kShortChunkSlowdown : 1);
  const bool waits = std::ranges::any_of(s.values, &ValueSchedule::prefetched);
  const double epilogue = kTileTime + arithmetic +
                          (kStripTime + (tally.totals > 0 ? kTotalsTime : 0)) / strip +
                          (waits ? kChunkLatency * kTileRows / s.threads_per_row / s.vectors : 0);
  // The power that it draws lowers the clock, and more beside narrow tiles, which load more.
  const double slowed = sums + kEpiloguePower * arithmetic * std::sqrt(256.0 / product.columns);
  const double all_tiles = product.loop == MainLoop::Wgmma
                               ? sums + (tiles - 1) * std::max(slowed, epilogue) + epilogue
                               : tiles * (sums + kExposedShare * epilogue);
  // The last block to finish a column adds up the totals of all its strips, four at a time.
  const double collecting =
      tally.totals > 0 ? kChunkLatency * static_cast<double>(s.splits) / s.threads_per_row / 4 : 0;
  const double stalls = tally.totals > 0 ? std::ceil(each) * kTotalsStall : 0;
  const double memory = memory_time(product, tally.memory, target) *
                        std::max(kMemoryRate / (each * kLoneMemoryRate), 1.0);
  return kProductStartTime + collecting + smooth_maximum(all_tiles + stalls, memory);
}

}  // namespace vj
