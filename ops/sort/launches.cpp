#include "ops/sort/launches.h"

#include <bit>

#include "codegen/instantiate.h"
#include "common/sort/sizes.h"

namespace vj {
namespace {

constexpr int64_t kShortRow = 256;  // up to which comparisons sort faster than digits on a GPU
constexpr int kShortThreads = 128, kBitonicItems = 4;
// The items of a thread in CUB's merge sort of a short row, or 0 where that measures over 10%
// slower than our bitonic network on an H100. By [64-bit keys][by index][log2 of the length].
constexpr int kMergedItems[2][2][9] = {{{0, 0, 0, 4, 8, 0, 0, 0, 0}, {0, 0, 0, 0, 0, 8, 16, 0, 0}},
                                       {{0, 0, 4, 4, 4, 8, 0, 0, 0}, {0, 0, 0, 4, 8, 8, 8, 16, 8}}};
// Of the keys in a tile, which must fit a block's shared memory.
constexpr int64_t kTileBytes = 4 * int64_t{kLongestTile};
constexpr int kTileThreads = 512, kPassThreads = 384;
constexpr int kHistogramBlocks = 4;  // for each multiprocessor
constexpr int64_t kCpuTiles = 64;
constexpr int kSelectedItems = 16;

// A kernel's template in codegen_templates/*/sort.
struct SortKernel {
  std::string_view header, name, type;
  bool uses_cub;
};

constexpr SortKernel kShortSort{"sort/short", "sort_short", "ShortSort", false},
    kMergeSort{"sort/merge", "sort_merge", "MergeSort", true},
    kBitonicSort{"sort/bitonic", "sort_bitonic", "BitonicSort", false},
    kBlockSort{"sort/block", "sort_block", "BlockSort", true},
    kHistogram{"sort/histogram", "sort_histogram", "Histogram", false},
    kSortPass{"sort/pass", "sort_pass", "SortPass", true},
    kSelectTile{"sort/select", "select", "Select", true};

// The launches of one call.
class Sorter {
 public:
  Sorter(const CallSite& site, bool by_index)
      : site_(site),
        attributes_(site.attributes.as<SortAttributes>()),
        cuda_(site.target.is_cuda()),
        by_index_(by_index),
        rows_(site.inputs[0].shape[0]),
        length_(site.inputs[0].shape[1]),
        passes_(ceil_div(attributes_.bits, kDigitBits)),
        key_bytes_(std::max(size_of(site.inputs[0].dtype), 4)),
        offset_bytes_(length_ < (1 << (32 - kStatusBits)) - kTileBytes ? 4 : 8),
        tile_(kTileBytes / std::max(key_bytes_, offset_bytes_)) {}

  Launches sort() && {
    if (cuda_ && length_ <= kShortRow) {
      sort_in_warps();
    } else if (length_ <= kShortCpuRow) {
      add(source_of(kShortSort, 1, ""), 1);
    } else if (length_ <= tile_) {
      add_blocks(kBlockSort, length_, tile_ / kTileThreads);
    } else {
      sort_long();
    }
    return std::move(result_);
  }

  Launches select() && {
    tiles_ = site_.output.shape[1];
    add_blocks(kSelectTile, ceil_div(length_, tiles_), kSelectedItems);
    return std::move(result_);
  }

 private:
  // `shape` is a GPU kernel's template arguments after the threads.
  KernelSource source_of(const SortKernel& kernel, int64_t threads,
                         const std::string& shape) const {
    KernelSource source =
        instantiate(cuda_, kernel.header, kernel.name,
                    strf("{}<SortArgs<{}, /*by_index=*/{}, u{}>{}>", kernel.type,
                         info(site_.inputs[0].dtype).kernel_type, by_index_, 8 * offset_bytes_,
                         cuda_ ? strf(", {}, {}", threads, shape) : ""));
    if (cuda_ && kernel.uses_cub) use_toolkit_headers(source);
    return source;
  }

  Launch& add(KernelSource source, int64_t threads) {
    Launch launch{std::move(source), {site_.inputs[0].argument, site_.output.argument}};
    for (const int64_t word :
         {rows_, length_, site_.output.shape.back(), int64_t{attributes_.descending}, passes_,
          tiles_, length_ / tiles_, length_ % tiles_, pass_})
      launch.arguments.push_back(Argument::literal(word));
    launch.arguments.insert(launch.arguments.end(),
                            {keys_[1 - pass_ % 2], keys_[pass_ % 2], indices_[1 - pass_ % 2],
                             indices_[pass_ % 2], counts_, statuses_, tickets_});
    launch.blocks = rows_ * tiles_;
    launch.threads = cuda_ ? static_cast<int>(threads) : 1;
    launch.work = 16 * rows_ * length_;
    return result_.launches.emplace_back(std::move(launch));
  }

  // A block for each `length` elements, with no more items to a thread than it takes.
  void add_blocks(const SortKernel& kernel, int64_t length, int64_t most_items) {
    const int64_t threads = std::max<int64_t>(ceil_pow2(ceil_div(length, most_items)), kWarp);
    add(source_of(kernel, threads, strf("{}", 2 * ceil_div(length, 2 * threads))), threads);
  }

  // Part of a warp sorts a row.
  void sort_in_warps() {
    const int64_t ranks = ceil_pow2(length_);
    const int merged =
        kMergedItems[key_bytes_ / 8][by_index_ ? 1 : 0][std::countr_zero<uint64_t>(ranks)];
    const int64_t row_threads =
        merged > 0 ? ranks / merged : std::clamp<int64_t>(ranks / kBitonicItems, 1, kWarp);
    const KernelSource source = source_of(merged > 0 ? kMergeSort : kBitonicSort, kShortThreads,
                                          strf("{}, {}", row_threads, ranks / row_threads));
    add(source, kShortThreads).blocks = ceil_div(rows_ * row_threads, kShortThreads);
  }

  // A GPU counts the digits of all passes at once, and the CPU before each pass.
  void sort_long() {
    // As many as fit shared memory and two blocks' registers.
    const int64_t pass_items = std::max(key_bytes_, offset_bytes_) == 4 ? 20 : 14;
    const int64_t tiles = cuda_ ? ceil_div(length_, kPassThreads * pass_items)
                                : std::min(ceil_div(kCpuTiles, rows_), length_ / tile_);
    const int64_t row_counts = rows_ * kDigits * offset_bytes_, tile_counts = tiles * row_counts;
    counts_ = result_.reserve(cuda_ ? passes_ * row_counts : tile_counts);
    if (cuda_) {
      statuses_ = result_.reserve(passes_ * tile_counts);
      tickets_ = result_.reserve(passes_ * int64_t{sizeof(uint32_t)});
      result_.launches.push_back(clear_scratch(result_.scratch_bytes));
    }
    for (int i = 0; i < std::min<int64_t>(passes_ - 1, 2); ++i) {
      keys_[i] = result_.reserve(rows_ * length_ * key_bytes_);
      if (by_index_) indices_[i] = result_.reserve(rows_ * length_ * offset_bytes_);
    }
    const KernelSource histogram =
        source_of(kHistogram, kTileThreads, strf("{}", tile_ / kTileThreads));
    const KernelSource pass = source_of(kSortPass, kPassThreads, strf("{}", pass_items));
    const int64_t filling = ceil_div(kHistogramBlocks * site_.target.processors, rows_);
    for (; pass_ < passes_; ++pass_, statuses_.value += tile_counts) {
      tiles_ = cuda_ ? std::min(tiles, filling) : tiles;
      if (pass_ == 0 || !cuda_) add(histogram, kTileThreads);
      tiles_ = tiles;
      add(pass, kPassThreads);
    }
  }

  const CallSite& site_;
  SortAttributes attributes_;
  bool cuda_, by_index_;
  int64_t rows_, length_, passes_;
  int key_bytes_, offset_bytes_;
  int64_t tile_;
  int64_t tiles_ = 1, pass_ = 0;
  std::array<Argument, 2> keys_, indices_;
  Argument counts_, statuses_, tickets_;
  Launches result_;
};

}  // namespace

Launches lower_sort(const CallSite& site) { return Sorter(site, false).sort(); }
Launches lower_argsort(const CallSite& site) { return Sorter(site, true).sort(); }
Launches lower_select(const CallSite& site) { return Sorter(site, true).select(); }

}  // namespace vj
