// Sorting, selecting and searching. The kernels sort the rows of a matrix: see common/sort.h.
#include <bit>

#include "codegen/arguments.h"
#include "ops/indexing/indices.h"

namespace vj {
namespace {

constexpr int kDigitBits = 8;
constexpr int64_t kDigits = 1 << kDigitBits;
constexpr int64_t kShortRow = 256, kShortCpuRow = 64;  // that comparisons sort faster than digits
constexpr int kShortThreads = 128, kShortItems = 4;
// Of keys in a tile, which must fit a block's shared memory. On the CPU see cpu/sort.h.
constexpr int64_t kTileBytes = 32 << 10;
constexpr int kTileThreads = 512;
constexpr int kCountBlocks = 4;  // for each multiprocessor
constexpr int64_t kCpuTiles = 64;
constexpr int64_t kSelectedTile = 8192;
constexpr int kSelectedItems = 16;
// For selecting to pay before a sort.
constexpr int64_t kLongestUnselected = 64, kLeastShrinkage = 4;

struct SortAttributes {
  bool descending;
  int bits;  // of a key, from the lowest, that may differ

  VJ_ATTRIBUTES(descending, bits)
};

struct SortAlongAttributes {
  int axis;
  bool descending;

  VJ_ATTRIBUTES(axis, descending)
};

struct SearchAttributes {
  bool right;

  VJ_ATTRIBUTES(right)
};

// The launches of one call. Each takes a SortArgs.
class Sorter {
 public:
  Sorter(const CallSite& site, bool by_place)
      : site_(site),
        cuda_(site.target.is_cuda()),
        by_place_(by_place),
        rows_(site.inputs[0].shape[0]),
        length_(site.inputs[0].shape[1]),
        kept_(site.output.shape.back()),
        passes_(ceil_div(site.attributes.as<SortAttributes>().bits, kDigitBits)),
        key_bytes_(std::max(size_of(site.inputs[0].dtype), 4)),
        count_bytes_(length_ < (1 << 30) - kTileBytes ? 4 : 8),
        tile_(kTileBytes / std::max(key_bytes_, count_bytes_)) {}

  Launches sort() && {
    if (length_ <= (cuda_ ? kShortRow : kShortCpuRow)) {
      sort_short();
    } else if (length_ <= tile_) {
      add_held("sort", "sort_held", "HeldSort", length_, tile_ / kTileThreads);
    } else {
      sort_long();
    }
    return std::move(result_);
  }

  Launches select() && {
    tiles_ = site_.output.shape[1];
    add_held("select", "select", "Select", ceil_div(length_, tiles_), kSelectedItems);
    return std::move(result_);
  }

 private:
  // `shape` is a GPU kernel's template arguments after the threads.
  Launch& add(std::string_view header, std::string_view name, std::string_view kernel,
              int64_t threads, const std::string& shape) {
    const std::string instance = strf(
        "{}<SortArgs<{}, /*by_place=*/{}, u{}>{}>", kernel, info(site_.inputs[0].dtype).kernel_type,
        by_place_, 8 * count_bytes_, cuda_ ? strf(", {}, {}", threads, shape) : "");
    Launch launch{instantiate(cuda_, header, name, instance),
                  {site_.inputs[0].argument, site_.output.argument}};
    for (const int64_t word :
         {rows_, length_, kept_, int64_t{site_.attributes.as<SortAttributes>().descending}, passes_,
          tiles_, length_ / tiles_, length_ % tiles_, pass_})
      launch.arguments.push_back(Argument::literal(word));
    launch.arguments.insert(launch.arguments.end(),
                            {keys_[1 - pass_ % 2], keys_[pass_ % 2], places_[1 - pass_ % 2],
                             places_[pass_ % 2], counts_, posts_});
    launch.blocks = rows_ * tiles_;
    launch.threads = cuda_ ? static_cast<int>(threads) : 1;
    launch.work = 16 * rows_ * length_;
    return result_.launches.emplace_back(std::move(launch));
  }

  // A block for each `length` elements, with no more items to a thread than it takes.
  void add_held(std::string_view header, std::string_view name, std::string_view kernel,
                int64_t length, int64_t most_items) {
    const int64_t threads = std::max<int64_t>(ceil_pow2(ceil_div(length, most_items)), kWarp);
    add(header, name, kernel, threads, strf("{}", 2 * ceil_div(length, 2 * threads)));
  }

  void sort_short() {
    const int64_t ranks = ceil_pow2(length_);
    const int64_t members = std::clamp<int64_t>(ranks / kShortItems, 1, kWarp);
    Launch& launch = add("sort", "sort_short", "ShortSort", kShortThreads,
                         strf("{}, {}", members, ranks / members));
    if (cuda_) launch.blocks = ceil_div(rows_ * members, kShortThreads);
  }

  void sort_long() {
    const int64_t tiles =
        cuda_ ? ceil_div(length_, tile_) : std::min(ceil_div(kCpuTiles, rows_), length_ / tile_);
    const int64_t tile_counts = rows_ * tiles * kDigits * count_bytes_;
    counts_ = result_.reserve(cuda_ ? rows_ * passes_ * kDigits * count_bytes_ : tile_counts);
    if (cuda_) {
      posts_ = result_.reserve(passes_ * tile_counts);
      result_.launches.push_back(clear_scratch(result_.scratch_bytes));
    }
    for (int i = 0; i < std::min<int64_t>(passes_ - 1, 2); ++i) {
      keys_[i] = result_.reserve(rows_ * length_ * key_bytes_);
      if (by_place_) places_[i] = result_.reserve(rows_ * length_ * count_bytes_);
    }
    const std::string items = strf("{}", tile_ / kTileThreads);
    for (; pass_ < passes_; ++pass_, posts_.value += tile_counts) {
      tiles_ =
          cuda_ ? std::min(tiles, ceil_div(kCountBlocks * site_.target.processors, rows_)) : tiles;
      if (pass_ == 0 || !cuda_) add("sort", "sort_count", "CountDigits", kTileThreads, items);
      tiles_ = tiles;
      add("sort", "sort_pass", "SortPass", kTileThreads, items);
    }
  }

  const CallSite& site_;
  bool cuda_, by_place_;
  int64_t rows_, length_, kept_, passes_;
  int key_bytes_, count_bytes_;
  int64_t tile_;
  int64_t tiles_ = 1, pass_ = 0;
  std::array<Argument, 2> keys_, places_;
  Argument counts_, posts_;
  Launches result_;
};

Launches lower_search(const CallSite& site) {
  const int64_t probes = element_count(site.output.shape);
  Launch launch = each_item(site, "sort", "searchsorted",
                            strf("Search<{}, /*right=*/{}>", info(site.inputs[0].dtype).kernel_type,
                                 site.attributes.as<SearchAttributes>().right),
                            probes);
  launch.arguments = {site.inputs[0].argument, site.inputs[1].argument, site.output.argument,
                      Argument::literal(site.inputs[0].shape[0]), Argument::literal(probes)};
  launch.work = 32 * probes;
  return launch;
}

constexpr Op kSortValues{"sort",  Kind::Call,
                         nullptr, {},
                         1,       [](const CallSite& site) { return Sorter(site, false).sort(); }};
constexpr Op kSortPlaces{"argsort", Kind::Call,
                         nullptr,   {},
                         1,         [](const CallSite& site) { return Sorter(site, true).sort(); }};
constexpr Op kSelect{"topk",  Kind::Call,
                     nullptr, {},
                     1,       [](const CallSite& site) { return Sorter(site, true).select(); }};
constexpr Op kSearch{"searchsorted", Kind::Call, nullptr, {}, 1, lower_search};

SortAttributes attributes_for(const Expr& x, bool descending) {
  return {descending, 8 * size_of(x->dtype)};
}

// The elements at `places`, which differ within each row.
GatherIndices distinct_indices(const Expr& x, const Expr& places, int axis) {
  GatherIndices at = indices_along(x->shape, places, axis);
  at.distinct = true;
  return at;
}

Expr reorder(const Expr& x, const Expr& places, int axis) {
  return gather(x, distinct_indices(x, places, axis));
}

// f of a matrix whose rows run along `axis`, which may make them shorter.
template <class F>
Expr by_rows(const Expr& x, int axis, F f) {
  const Expr moved = move_axis(x, axis, -1);
  Shape shape = moved->shape;
  const Expr rows = f(reshape(moved, {-1, shape.back()}));
  shape.back() = rows->shape[1];
  return move_axis(reshape(rows, std::move(shape)), -1, axis);
}

// The first `kept` places of the order of each row.
Expr first_places(Expr rows, int64_t kept, bool descending) {
  const int64_t count = rows->shape[0];
  const SortAttributes attributes = attributes_for(rows, descending);
  Exprs levels;  // the places of the candidates, each among those before
  while (rows->shape[1] > kLongestUnselected &&
         kept * kLeastShrinkage <= std::min(rows->shape[1], kSelectedTile)) {
    const int64_t tiles = ceil_div(rows->shape[1], kSelectedTile);
    levels.push_back(reshape(
        call({&kSelect, DType::Int64, {count, tiles, kept}, attributes}, {rows}), {count, -1}));
    rows = reorder(rows, levels.back(), 1);
  }
  Expr places = rows->shape[1] == 1
                    ? full(rows->shape, false, DType::Int64, rows->device)
                    : call({&kSortPlaces, DType::Int64, {count, kept}, attributes}, {rows});
  for (auto level = levels.rbegin(); level != levels.rend(); ++level)
    places = reorder(*level, places, 1);
  return places;
}

Expr first_places(const Expr& x, int axis, int64_t kept, bool descending) {
  Shape shape = x->shape;
  shape[axis] = kept;
  if (element_count(shape) == 0) return full(shape, false, DType::Int64, x->device);
  const ScopedMode mode(grad_enabled, false);
  if (!is_complex(x->dtype))
    return by_rows(x, axis, [&](const Expr& rows) { return first_places(rows, kept, descending); });
  const Expr minor = first_places(unary("imag", x), axis, x->shape[axis], descending);
  return reorder(
      minor, first_places(reorder(unary("real", x), minor, axis), axis, kept, descending), axis);
}

Exprs sort_gradient(const Backward& b) {
  const auto [axis, descending] = b.attributes<SortAlongAttributes>();
  const Expr places = argsort(b[0], axis, descending);
  return {deterministic_scatter_add(b.seed, distinct_indices(b[0], places, axis), b[0]->shape)};
}

constexpr Op kSort{"sort", Kind::Composite, sort_gradient};

int sorted_axis(std::string_view op, const Expr& x, int64_t axis) {
  refuse_fp8(op, x->dtype);
  return normalize_axis(op, axis, x->rank());
}

}  // namespace

Expr argsort(const Expr& x, int64_t axis, bool descending) {
  const int along = sorted_axis("argsort", x, axis);
  return first_places(x, along, x->shape[along], descending);
}

Expr sort(const Expr& x, int64_t axis, bool descending) {
  const int along = sorted_axis("sort", x, axis);
  if (x->size() == 0 || x->shape[along] == 1) return x;
  if (is_complex(x->dtype)) return reorder(x, argsort(x, along, descending), along);
  return composite(kSort, {x}, SortAlongAttributes{along, descending}, [&] {
    return by_rows(x, along, [&](const Expr& rows) {
      return call({&kSortValues, x->dtype, rows->shape, attributes_for(x, descending)}, {rows});
    });
  });
}

std::pair<Expr, Expr> topk(const Expr& x, int64_t k, int64_t axis, bool largest) {
  refuse_complex("topk", x->dtype);
  const int along = sorted_axis("topk", x, axis);
  if (k < 0 || k > x->shape[along]) {
    fail(ErrorKind::Value, "topk: k must be from 0 to {}, the size of axis {} of {}, got {}",
         x->shape[along], along, to_string(x->shape), k);
  }
  const Expr places = first_places(x, along, k, largest);
  return {reorder(x, places, along), places};
}

Expr order_of(const Expr& keys, int bits) {
  const int64_t size = keys->size();
  if (size < 2 || bits == 0) return iota(size, keys->device);
  const bool fits = size_of(keys->dtype) == 4 || bits > 32;
  const Expr row = reshape(fits ? keys : cast(keys, DType::UInt32), {1, size});
  return flatten(call({&kSortPlaces, DType::Int64, {1, size}, SortAttributes{false, bits}}, {row}));
}

Expr searchsorted(const Expr& sorted, const Expr& probes, bool right) {
  const DType dtype = promote("searchsorted", sorted->dtype, probes->dtype);
  refuse_fp8("searchsorted", dtype);
  refuse_complex("searchsorted", dtype);
  check_same_device("searchsorted", sorted->device, probes->device);
  if (sorted->rank() != 1) {
    fail(ErrorKind::Value, "searchsorted: the sorted array must be a vector, got shape {}",
         to_string(sorted->shape));
  }
  if (sorted->size() == 0 || probes->size() == 0)
    return full(probes->shape, false, DType::Int64, probes->device);
  // A float may not tell two integers apart.
  const bool mixed = is_float(sorted->dtype) != is_float(probes->dtype);
  const DType common = mixed ? DType::Float64 : dtype;
  const Expr found = call({&kSearch, DType::Int64, {probes->size()}, SearchAttributes{right}},
                          {cast(sorted, common), flatten(cast(probes, common))});
  return reshape(found, probes->shape);
}

}  // namespace vj
