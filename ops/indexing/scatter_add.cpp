// The reproducible scatter-add that is a gather's gradient. It sorts the indices, and adds up each
// run of equal ones (common/runs.h).
#include <algorithm>

#include "codegen/instantiate.h"
#include "ops/indexing/indices.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

constexpr int64_t kRunChunk = 16;  // entries that a thread takes
constexpr int64_t kCpuRunWidth = 32;

// The inputs are the keys, their order and the rows.
Launches lower_runs(const CallSite& site) {
  const CallOperand &keys = site.inputs[0], &rows = site.inputs[2], &out = site.output;
  const int64_t width = out.shape[1];
  const int bytes = size_of(rows.dtype);
  const int64_t most = site.target.is_cuda() || rows.alignment < kVectorBytes
                           ? std::max(rows.alignment / bytes, 1)
                           : kCpuRunWidth;
  const int64_t vector_width = (width | most) & -(width | most), parts = width / vector_width;

  Launches result = clear_memory(site.target.is_cuda(), out.argument,
                                 element_count(out.shape) * size_of(out.dtype));

  std::array<Argument, 3> level{keys.argument, site.inputs[1].argument, rows.argument};
  DType dtype = rows.dtype;
  for (int64_t entries = rows.shape[0];; dtype = out.dtype) {
    const int64_t chunks = ceil_div(entries, kRunChunk);
    const Argument next_keys = result.reserve(chunks * size_of(keys.dtype));
    const Argument next_rows = result.reserve(chunks * width * size_of(out.dtype));
    Launch& launch = result.launches.emplace_back(
        each_item(site, "runs", "add_runs",
                  strf("AddRuns<{}, {}, {}, {}>", info(dtype).kernel_type,
                       info(keys.dtype).kernel_type, vector_width, kRunChunk),
                  chunks * parts));
    launch.arguments = {level[0],
                        level[1],
                        level[2],
                        out.argument,
                        next_keys,
                        next_rows,
                        Argument::literal(entries),
                        Argument::literal(parts)};
    launch.work = 4 * entries * width;
    if (chunks == 1) return result;
    level = {next_keys, Argument::literal(0), next_rows};
    entries = chunks;
  }
}

Exprs deterministic_add_gradient(const Backward& b) {
  return {checked_gather(b.seed, GatherIndices::of(*b.output, 1, b[0]->shape))};
}

std::vector<Mapped> map_deterministic_add(const MappedCall& m) {
  const bool is_batched = !m.wants_total;
  const GatherIndices at = GatherIndices::of(m, 1, m.node.inputs[0].input->shape, is_batched);
  const Expr sums =
      deterministic_scatter_add(m.stacked(0), at, is_batched ? m.shape() : m.node.shape);
  return {{cast(sums, m.node.dtype), is_batched}};
}

// The first is only ever part of the second, whose rule maps both.
constexpr Op kAddRuns{.name = "add_runs",
                      .kind = Kind::Call,
                      .lower = lower_runs,
                      .algebra = Algebra::KeyedSum,
                      .vmap = refuse_to_map};
constexpr Op kDeterministicAdd{.name = "take_gradient",
                               .kind = Kind::Composite,
                               .gradient = deterministic_add_gradient,
                               .vmap = map_deterministic_add};

Expr clamped(const Expr& index, int64_t size) {
  return binary("minimum", binary("maximum", cast(index, DType::Int64), 0), size - 1);
}

Expr add_runs(const Expr& updates, const GatherIndices& at, const Shape& shape) {
  const GatheredRows gathered(at, shape);
  const auto [keys, order] = gathered.ordered_keys(true);
  return gathered.from_rows(
      call({&kAddRuns, arithmetic_type(updates->dtype), {gathered.count, gathered.width}},
           {keys, order, gathered.as_rows(updates)}),
      shape);
}

// Where each row has one update, as a class's score does, comparing each position with the index
// writes no zeros first, and fuses. Null for other indices.
Expr one_in_each_row(const Expr& updates, const GatherIndices& at, const Shape& shape) {
  Shape kept;
  int64_t last = -1;
  for (size_t d = 0; d < shape.size(); ++d) {
    kept.push_back(at.axes[d] == kIndexed ? 1 : shape[d]);
    if (kept.back() > 1 && std::exchange(last, at.axes[d]) > at.axes[d]) return {};
  }
  if (updates->size() != element_count(kept)) return {};
  Expr is_chosen;
  auto index = at.indices.begin();
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (at.axes[d] != kIndexed) continue;
    Shape own = kept;
    for (size_t other = 0; other < shape.size(); ++other) {
      const int64_t axis = at.axes[other] - std::ssize(at.shape) + std::ssize((*index)->shape);
      if (own[other] > 1) own[other] = axis < 0 ? 1 : (*index)->shape[axis];
    }
    const DType dtype = index_type(shape[d]);
    const Expr places = lay_along(cast(iota(shape[d], updates->device), dtype), d, shape.size());
    const Expr matches = equal(reshape(cast(clamped(*index++, shape[d]), dtype), own), places);
    is_chosen = is_chosen ? is_chosen & matches : matches;
  }
  return where(is_chosen, reshape(updates, kept), full({}, false, updates->dtype, updates->device));
}

}  // namespace

GatheredRows::GatheredRows(const GatherIndices& at, const Shape& shape) {
  const auto rank = std::ssize(at.shape);
  const auto is_column = [&](int64_t axis) {
    const auto varies = [&](const Expr& index) {
      return std::ssize(index->shape) >= rank - axis && index->shape.end()[axis - rank] != 1;
    };
    return axis != kIndexed && std::none_of(at.indices.begin(), at.indices.end(), varies);
  };
  const Device device = at.indices.front()->device;
  Shape keyed = at.shape;
  Dims columns;
  auto index = at.indices.begin();
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    const int64_t axis = at.axes[d];
    if (is_column(axis)) {
      columns.push_back(d);
      width *= std::exchange(keyed[axis], 1);
      continue;
    }
    const Expr coordinate = axis == kIndexed
                                ? clamped(*index++, shape[d])
                                : lay_along(iota(shape[d], device), static_cast<int>(axis), rank);
    keys = keys ? keys * shape[d] + coordinate : coordinate;
    count *= shape[d];
    array_order.push_back(d);
  }
  keys = broadcast_to(keys, keyed);
  gathered_order = all_axes(rank);
  for (const int64_t d : columns) {
    array_order.push_back(d);
    const auto found = std::find(gathered_order.begin(), gathered_order.end(), at.axes[d]);
    std::rotate(found, found + 1, gathered_order.end());
  }
}

Expr GatheredRows::as_rows(const Expr& gathered) const {
  return reshape(permute(gathered, gathered_order), {keys->size(), width});
}

Expr GatheredRows::from_rows(const Expr& rows, const Shape& shape) const {
  Shape arranged;
  Dims back(shape.size());
  for (const int64_t axis : array_order) {
    back[axis] = std::ssize(arranged);
    arranged.push_back(shape[axis]);
  }
  return permute(reshape(rows, std::move(arranged)), std::move(back));
}

std::pair<Expr, Expr> GatheredRows::ordered_keys(bool is_for_sum) const {
  const Expr flat = cast(flatten(keys), index_type(count));
  return {flat, order_of(flat, index_bits(count - 1), is_for_sum)};
}

// A scan never divides, so every derivative is right at zeros.
Expr deterministic_scatter_multiply(const Expr& updates, const GatherIndices& at,
                                    const Shape& shape) {
  const GatheredRows gathered(at, shape);
  const auto [unsorted, order] = gathered.ordered_keys();
  const Expr keys = gather(unsorted, order, 0);
  const auto join = [](const Exprs& x, const Exprs& y) {
    return Exprs{y[0], where(equal(x[0], y[0]), x[1] * y[1], y[1])};
  };
  const Expr products = associative_scan(
      join, {lay_along(keys, 0, 2), gather(gathered.as_rows(updates), order, 0)}, 0, false)[1];
  const Expr rows = cast(iota(gathered.count, keys->device), keys->dtype);
  const Expr last = searchsorted(keys, rows, true) - 1;
  const Expr found = lay_along(equal(gather(keys, last, 0), rows), 0, 2);
  return gathered.from_rows(where(found, gather(products, last, 0), true), shape);
}

Expr deterministic_scatter_add(const Expr& updates, const GatherIndices& at, const Shape& shape) {
  const Expr zeros = full(shape, false, updates->dtype, updates->device);
  if (Expr chosen = updates->size() > 0 ? one_in_each_row(updates, at, shape) : Expr{})
    return chosen;
  if (at.distinct || updates->size() == 0) return scatter(Combine::Set, zeros, at, updates);
  if (!is_inexact(updates->dtype)) return scatter(Combine::Add, zeros, at, updates);
  return composite(kDeterministicAdd, chained({updates}, at.indices), at.attributes(),
                   [&] { return add_runs(updates, at, shape); });
}

}  // namespace vj
