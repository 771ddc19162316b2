#include "ops/sparse/kernels.h"

namespace vj {
namespace {

constexpr int kDotThreads = 128;
constexpr int64_t kGroupEntries = 8;  // which is also the most threads in a thread group
constexpr int64_t kCpuDotWidth = 16, kCpuDots = 512;

Launches lower_dots(const CallSite& site) {
  const CallOperand &columns = site.inputs[1], &left = site.inputs[2], &right = site.inputs[3];
  const DType total = folded_type(left.dtype);
  const int64_t entries = site.output.shape[0], depth = left.shape[1];
  const std::string sampling =
      strf("Sampling<Functor, {}, {}, {}>", info(columns.dtype).kernel_type,
           info(left.dtype).kernel_type, info(total).kernel_type);
  int64_t each = kCpuDots;
  std::string instance = strf("Dots<{}, /*width=*/{}, /*entries=*/{}>", sampling,
                              std::min(floor_pow2(depth), kCpuDotWidth), each);
  if (site.target.is_cuda()) {
    const int64_t vector = std::min(dense_vector(left, total), dense_vector(right, total));
    const int64_t across = std::min(ceil_pow2(depth / vector), kGroupEntries);
    each = kDotThreads * kGroupEntries / across;
    instance = strf("Dots<{}, {}, /*vector=*/{}, /*across=*/{}, /*threads=*/{}, /*items=*/{}>",
                    sampling, vector_counter(left.shape[0] > right.shape[0] ? left : right, vector),
                    vector, across, kDotThreads, kGroupEntries / across);
  }
  Launch launch = fusing_launch(site, "dots", instance,
                                {columns.argument, left.argument, right.argument,
                                 Argument::literal(entries), Argument::literal(left.shape[0]),
                                 Argument::literal(right.shape[0]), Argument::literal(depth)});
  launch.blocks = ceil_div(entries, each);
  launch.threads = site.target.is_cuda() ? kDotThreads : 1;
  launch.work = 4 * entries * depth;
  return launch;
}

// The items' entries are laid end to end, and so are the rows of each operand that is batched.
std::vector<Mapped> map_dots(const MappedCall& m) {
  const auto rows_of = [&](size_t side) { return m[2 + side].value->shape.end()[-2]; };
  const DType dtype = sparse_index_type(m.size * std::max({m.node.size(), rows_of(0), rows_of(1)}));
  Exprs inputs(m.inputs.size());
  for (const size_t side : {0, 1}) {
    const auto& [dense, is_batched] = m[2 + side];
    const int64_t rows = rows_of(side);
    const Expr own = m.stacked(side);
    const Expr all =
        is_batched ? where(less(own, rows), shifted_by_item(m, own, rows), m.size * rows) : own;
    inputs[side] = cast(flatten(all), dtype);
    inputs[2 + side] = is_batched ? fold_batch(dense, 0) : dense;
  }
  return {reshape(call({m.node.op, m.node.dtype, {m.size * m.node.size()}}, std::move(inputs)),
                  m.shape())};
}

constexpr Op kDotRows = fusing("sparse_dots", lower_dots, map_dots);

}  // namespace

Expr dot_rows(const Pattern& pattern, const Expr& left, const Expr& right) {
  return call({&kDotRows, left->dtype, {pattern.entries()}},
              {pattern.coordinates(0), pattern.coordinates(1), left, right});
}

}  // namespace vj
