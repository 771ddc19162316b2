// Products of groups whose sizes are known only at run time.
#include "ops/indexing/indices.h"
#include "ops/products/products.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

constexpr std::string_view kGroupedName = "grouped_matmul";

struct GroupedAttributes {
  bool tf32;

  VJ_ATTRIBUTES(tf32)
};

template <Grouping Groups>
Launches lower_grouped(const CallSite& site) {
  Gemm gemm = gemm_of(site, {Groups == Grouping::Depth, false});
  gemm.grouping = Groups;
  gemm.tf32 = site.attributes.as<GroupedAttributes>().tf32;
  gemm.groups = site.inputs[2].shape[0];
  return launch_of(gemm, site);
}

// The ends are the only vector.
template <bool (*Accepts)(const Shape&, const Dims&)>
bool accepts_grouped(const Shape& shape, const Dims& strides) {
  return shape.size() == 1 ? is_row_major(shape, strides) : Accepts(shape, strides);
}

template <Grouping Groups>
std::vector<Mapped> map_grouped(const MappedCall& m);

template <Grouping Groups, bool IsGenerated>
constexpr Op kGrouped{
    .name = kGroupedName,
    .kind = Kind::Call,
    .lower = lower_grouped<Groups>,
    .accepts = accepts_grouped<(IsGenerated && Groups == Grouping::Depth) ? has_rows_along
                                                                          : blas_can_read>,
    .needs_alignment = IsGenerated,
    .is_product = true,
    .vmap = map_grouped<Groups>};

Expr stacked(const Expr& x) { return reshape(x, {1, x->shape[0], x->shape[1]}); }

// Of stacks. The result's shape follows from theirs.
template <Grouping Groups>
Expr grouped_call(const Expr& a, const Expr& b, const Expr& ends, DType dtype) {
  const Shape shape = Groups == Grouping::Rows ? Shape{1, a->shape[1], b->shape[2]}
                                               : Shape{ends->size(), a->shape[2], b->shape[2]};
  check_shape(kGroupedName, shape);
  const GroupedAttributes attributes{uses_tf32(a)};
  if (!a->device.is_cuda())
    return call({&kGrouped<Groups, false>, dtype, shape, attributes}, {a, b, ends});
  check_counts(kGroupedName, {a->shape[1], a->shape[2], shape[2],
                              (ends->size() + shape[0] * ceil_div(shape[1], kTileRows)) *
                                  ceil_div(shape[2], kBoxSide)});
  return call({&kGrouped<Groups, true>, dtype, shape, attributes}, {a, b, ends});
}

// The rows of all items are sorted by group, and those of no group come last. Items that share
// their matrices also share their groups.
template <Grouping Groups>
std::vector<Mapped> map_grouped(const MappedCall& m) {
  const Device device = m.node.device;
  const bool shares = Groups == Grouping::Rows && !m[1].is_batched;
  const int64_t rows = m[0].value->shape.end()[-2], own = m[2].value->shape.back();
  const int64_t groups = shares ? own : m.size * own;
  const Expr ends = reshape(m.stacked(2), {m.size, 1, own});
  const Expr group = sum(at_most(ends, lay_along(iota(rows, device), 1, 3)), {Dims{2}});
  const Expr numbered = shares ? group : group + lay_along(iota(m.size, device), 0, 2) * own;
  const Expr keys = flatten(where(less(group, own), numbered, groups));
  const Expr order = order_of(keys, index_bits(groups));
  const Expr all_ends = searchsorted(gather(keys, order, 0), iota(groups, device), true);
  const auto in_order = [&](size_t i) { return gather(fold_batch(m.stacked(i), 1), order, 1); };
  const Expr b = Groups == Grouping::Depth ? in_order(1)
                 : shares                  ? m[1].value
                                           : fold_batch(m[1].value, 0);
  const Expr y = grouped_call<Groups>(in_order(0), b, all_ends, m.node.dtype);
  if (Groups == Grouping::Depth) return {reshape(y, m.shape())};
  const Expr places =
      scatter(Combine::Set, full_like(order, 0), {order->shape, {kIndexed}, {order}, true},
              iota(order->size(), device));
  return {reshape(gather(y, places, 1), m.shape())};
}

}  // namespace

Expr grouped_rows(const Expr& x, const Expr& w, const Expr& ends) {
  const bool cuda = x->device.is_cuda();
  const Expr a = cuda ? aligned(x, 1) : widen(x), b = cuda ? aligned(aligned(w, 1), 2) : widen(w);
  const Expr y = grouped_call<Grouping::Rows>(stacked(a), b, ends, a->dtype);
  return reshape(slice(y, 2, 0, w->shape[2]), {x->shape[0], w->shape[2]});
}

Expr grouped_sums(const Expr& x, const Expr& y, const Expr& ends) {
  if (!x->device.is_cuda()) {
    return grouped_call<Grouping::Depth>(stacked(widen(x)), stacked(widen(y)), ends,
                                         arithmetic_type(x->dtype));
  }
  const Expr a = stacked(aligned(x, 1)), b = stacked(aligned(y, 1));
  const int64_t rows = x->shape[0];
  Expr total;
  for (int64_t first = 0; first < rows; first += kMaxDepthOnGpu) {
    const int64_t count = std::min(kMaxDepthOnGpu, rows - first);
    const Expr part = grouped_call<Grouping::Depth>(
        slice(a, 1, first, count), slice(b, 1, first, count), first == 0 ? ends : ends - first,
        count == rows ? x->dtype : DType::Float32);
    total = total ? total + part : part;
  }
  return slice(total, whole_of({ends->size(), x->shape[1], y->shape[1]}));
}

}  // namespace vj
