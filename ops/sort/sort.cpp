// Sorting, selecting and searching along any axis.
#include "common/sort/sizes.h"
#include "ops/indexing/indices.h"
#include "ops/sort/launches.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

// For selecting to pay before a sort.
constexpr int64_t kLongestUnselected = 64, kLeastShrinkage = 4;

struct SortAlongAttributes {
  int axis;
  bool descending;

  VJ_ATTRIBUTES(axis, descending)
};

struct SearchAttributes {
  bool right;

  VJ_ATTRIBUTES(right)
};

// The inputs are a sorted vector and any probes, or two stacks of vectors.
Launches lower_search(const CallSite& site) {
  const CallOperand& sorted = site.inputs[0];
  const int64_t probes = element_count(site.output.shape);
  Launch launch =
      each_item(site, "sort/search", "searchsorted",
                strf("Search<{}, /*right=*/{}, /*stacked=*/{}>", info(sorted.dtype).kernel_type,
                     site.attributes.as<SearchAttributes>().right, sorted.shape.size() > 1),
                probes);
  launch.arguments = {sorted.argument,           site.inputs[1].argument,
                      site.output.argument,      Argument::literal(sorted.shape.back()),
                      Argument::literal(probes), Argument::literal(site.output.shape.back())};
  launch.work = 32 * probes;
  return launch;
}

std::vector<Mapped> map_search(const MappedCall& m) {
  const bool is_shared = !m[0].is_batched && m[0].value->rank() == 1;
  return {call({m.node.op, m.node.dtype, m.shape(), m.node.attributes},
               {is_shared ? m[0].value : m.stacked(0), m.stacked(1)})};
}

constexpr Op on_rows(std::string_view name, Launches (*lower)(const CallSite&),
                     Algebra algebra = Algebra::Opaque) {
  return {.name = name, .kind = Kind::Call, .lower = lower, .algebra = algebra, .vmap = map_rows};
}

constexpr Op kSortValues = on_rows("sort", lower_sort);
constexpr Op kSortIndices = on_rows("argsort", lower_argsort);
constexpr Op kKeyOrder = on_rows("argsort", lower_argsort, Algebra::KeyOrder);
constexpr Op kSelect = on_rows("topk", lower_select);
constexpr Op kSearch{
    .name = "searchsorted", .kind = Kind::Call, .lower = lower_search, .vmap = map_search};

SortAttributes attributes_for(const Expr& x, bool descending) {
  return {descending, 8 * size_of(x->dtype)};
}

// The elements at `indices`, which differ within each row.
GatherIndices distinct_indices(const Expr& x, const Expr& indices, int axis) {
  GatherIndices at = indices_along(x->shape, indices, axis);
  at.distinct = true;
  return at;
}

Expr reorder(const Expr& x, const Expr& indices, int axis) {
  return gather(x, distinct_indices(x, indices, axis));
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

// The first `kept` indices of the order of each row.
Expr first_indices(Expr rows, int64_t kept, bool descending) {
  const int64_t count = rows->shape[0];
  const SortAttributes attributes = attributes_for(rows, descending);
  Exprs levels;  // the indices of the candidates, each among those before
  while (rows->shape[1] > kLongestUnselected &&
         kept * kLeastShrinkage <= std::min<int64_t>(rows->shape[1], kLongestTile)) {
    const int64_t tiles = ceil_div(rows->shape[1], kLongestTile);
    levels.push_back(reshape(
        call({&kSelect, DType::Int64, {count, tiles, kept}, attributes}, {rows}), {count, -1}));
    rows = reorder(rows, levels.back(), 1);
  }
  Expr indices = rows->shape[1] == 1
                     ? full(rows->shape, false, DType::Int64, rows->device)
                     : call({&kSortIndices, DType::Int64, {count, kept}, attributes}, {rows});
  for (auto level = levels.rbegin(); level != levels.rend(); ++level)
    indices = reorder(*level, indices, 1);
  return indices;
}

// Likewise along an axis, by keys of one shape from the least significant to the most. Each sort
// is stable, so it keeps the order that the earlier keys gave to its ties.
Expr first_indices(const Exprs& keys, int axis, int64_t kept, bool descending) {
  Shape shape = keys.front()->shape;
  const int64_t length = std::exchange(shape[axis], kept);
  if (element_count(shape) == 0) return full(shape, false, DType::Int64, keys.front()->device);
  const ScopedMode mode(grad_enabled, false);
  Expr order;
  const auto sort_by = [&](const Expr& key, int64_t wanted) {
    const Expr next = by_rows(order ? reorder(key, order, axis) : key, axis, [&](const Expr& rows) {
      return first_indices(rows, wanted, descending);
    });
    order = order ? reorder(order, next, axis) : next;
  };
  for (const Expr& key : keys) {
    const bool complex = is_complex(key->dtype);
    if (complex) sort_by(unary("imag", key), length);
    sort_by(complex ? unary("real", key) : key, &key == &keys.back() ? kept : length);
  }
  return order;
}

Exprs sort_gradient(const Backward& b) {
  const auto [axis, descending] = b.attributes<SortAlongAttributes>();
  const Expr indices = argsort(b[0], axis, descending);
  return {deterministic_scatter_add(b.seed, distinct_indices(b[0], indices, axis), b[0]->shape)};
}

constexpr Op kSort{"sort", Kind::Composite, sort_gradient};

}  // namespace

Expr argsort(const Expr& x, int64_t axis, bool descending) {
  const int along = checked_axis("argsort", x, axis);
  return first_indices({x}, along, x->shape[along], descending);
}

Expr lexsort(const Exprs& keys, int64_t axis) {
  if (keys.empty()) fail(ErrorKind::Value, "lexsort: needs at least one key");
  const Node& first = *keys.front();
  for (const Expr& key : keys) {
    refuse_fp8("lexsort", key->dtype);
    check_same_device("lexsort", first.device, key->device);
    if (key->shape != first.shape) {
      fail(ErrorKind::Value, "lexsort: the keys' shapes must be equal, got {} and {}",
           to_string(first.shape), to_string(key->shape));
    }
  }
  const int along = normalize_axis("lexsort", axis, first.rank());
  return first_indices(keys, along, first.shape[along], false);
}

Expr sort(const Expr& x, int64_t axis, bool descending) {
  const int along = checked_axis("sort", x, axis);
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
  const int along = checked_axis("topk", x, axis);
  if (k < 0 || k > x->shape[along]) {
    fail(ErrorKind::Value, "topk: k must be from 0 to {}, the size of axis {} of {}, got {}",
         x->shape[along], along, to_string(x->shape), k);
  }
  const Expr indices = first_indices({x}, along, k, largest);
  return {reorder(x, indices, along), indices};
}

Expr order_of(const Expr& keys, int bits, bool is_for_sum) {
  const int64_t size = keys->size();
  if (size < 2 || bits == 0) return iota(size, keys->device);
  const bool fits = size_of(keys->dtype) == 4 || bits > 32;
  const Expr row = reshape(fits ? keys : cast(keys, DType::UInt32), {1, size});
  return flatten(call({is_for_sum ? &kKeyOrder : &kSortIndices,
                       DType::Int64,
                       {1, size},
                       SortAttributes{false, bits}},
                      {row}));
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
