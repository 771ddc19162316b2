// Products of fp8 matrices on the tensor cores, which read both operands along their terms.
#include "ops/products/products.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

Launches lower_fp8(const CallSite& site) {
  Gemm gemm = gemm_of(site, {false, true});
  gemm.dtype_of_b = site.inputs[1].dtype;
  for (const CallOperand& scale : std::span(site.inputs).subspan(2))
    gemm.scales.emplace_back(scale.strides.begin() + 1, scale.strides.end());
  return launch_of(gemm, site);
}

// The scales have one more axis, and any strides.
bool accepts_fp8(const Shape& shape, const Dims& strides) {
  return shape.size() > 3 || has_rows_along(shape, strides);
}

// The batch joins the rows if the right operand and its scales are shared, and otherwise the stack.
std::vector<Mapped> map_fp8(const MappedCall& m) {
  const bool is_shared = !m[1].is_batched && (m.inputs.size() == 2 || !m[3].is_batched);
  const int axis = is_shared ? 1 : 0;
  Exprs operands;
  for (size_t i = 0; i < m.inputs.size(); ++i) {
    const bool is_kept = is_shared && i % 2 == 1;
    Expr x = is_kept ? m[i].value : m.stacked(i);
    if (i >= 2)
      x = reshape(
          x, concatenated({is_kept ? Dims{} : Dims{m.size}, {x->shape.end() - 3, x->shape.end()}}));
    operands.push_back(is_kept ? x : fold_batch(x, axis));
  }
  const Expr y = fp8_product(operands[0], move_axis(operands[1], 1, 2),
                             {operands.begin() + 2, operands.end()}, m.node.dtype);
  return {unfold_batch(y, m.size, axis)};
}

constexpr Op kFp8Product{.name = "scaled_matmul",
                         .kind = Kind::Call,
                         .lower = lower_fp8,
                         .accepts = accepts_fp8,
                         .needs_alignment = true,
                         .is_product = true,
                         .vmap = map_fp8};

}  // namespace

Expr fp8_product(const Expr& a, const Expr& b, const Exprs& scales, DType dtype) {
  const ScopedMode mode(grad_enabled, false);
  const Shape shape{a->shape[0], a->shape[1], b->shape[2]};
  check_shape(kFp8Product.name, shape);
  check_counts(kFp8Product.name,
               {shape[1], shape[2], a->shape[2],
                shape[0] * ceil_div(shape[1], kTileRows) * ceil_div(shape[2], kFp8Columns)});
  Exprs inputs{aligned(a, 2), aligned(move_axis(b, 1, 2), 2)};
  for (const Expr& scale : scales)
    inputs.push_back(reshape(scale, concatenated({{1}, scale->shape})));
  return call({&kFp8Product, dtype, shape}, inputs);
}

}  // namespace vj
