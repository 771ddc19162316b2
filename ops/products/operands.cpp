// The operands of products, as BLAS and the generated kernels read them.
#include "backend/backend.h"
#include "ops/products/products.h"

namespace vj {

bool has_own_products(const Expr& x) {
  if (!x->device.is_cuda()) return size_of(x->dtype) > 1;
  if (size_of(x->dtype) > 2) return false;
  const Target& target = backend_for(x->device).target();
  return size_of(x->dtype) == 1 ? target.has_fp8_products() : target.has_mma_sync();
}

std::optional<Gemm::Operand> gemm_operand(const Shape& shape, const Dims& strides) {
  const int64_t batch_stride = shape[0] == 1 ? 0 : strides[0];
  for (const bool transposed : {false, true}) {
    const int inner = transposed ? 1 : 2;
    const int outer = 3 - inner;
    const int64_t leading = shape[outer] == 1 ? shape[inner] : strides[outer];
    const bool lines = (shape[inner] == 1 || strides[inner] == 1) && leading >= shape[inner];
    if (lines && leading <= INT32_MAX && batch_stride >= 0) {
      return Gemm::Operand{transposed, leading, batch_stride};
    }
  }
  return std::nullopt;
}

bool blas_can_read(const Shape& shape, const Dims& strides) {
  return gemm_operand(shape, strides).has_value();
}

Gemm gemm_of(const CallSite& site, std::array<bool, 2> flips) {
  const auto operand = [&](int i) {
    Gemm::Operand described = gemm_operand(site.inputs[i].shape, site.inputs[i].strides).value();
    described.alignment = site.inputs[i].alignment;
    described.transposed ^= flips[i];
    return described;
  };
  const Shape& shape = site.output.shape;
  const int64_t depth = site.inputs[0].shape[flips[0] ? 1 : 2];
  return {site.inputs[0].dtype, site.output.dtype, shape[0], shape[1], shape[2], depth,
          operand(0),           operand(1)};
}

Launch launch_of(const Gemm& gemm, const CallSite& site) {
  Launch launch{gemm, map_to_vector(site.inputs, &CallOperand::argument)};
  launch.arguments.insert(launch.arguments.begin() + 2, site.output.argument);
  launch.work = gemm.whole_products() * gemm.m * gemm.n * gemm.k;
  return launch;
}

bool has_rows_along(const Shape& shape, const Dims& strides) {
  const std::optional<Gemm::Operand> operand = gemm_operand(shape, strides);
  return operand && !operand->transposed;
}

Expr padded_to(const Expr& x, int64_t axis, int64_t multiple) {
  const int at = normalize_axis("pad", axis, x->rank());
  Shape missing = x->shape;
  missing[at] = round_up(missing[at], multiple) - missing[at];
  if (missing[at] == 0) return x;
  return concat(Exprs{x, full(missing, 0.0, x->dtype, x->device)}, at);
}

void check_counts(std::string_view op, std::initializer_list<int64_t> counts) {
  if (std::max(counts) > kMaxProductCount)
    fail(ErrorKind::Value, "{}: on tensor cores, sizes must be at most 2**30", op);
}

}  // namespace vj
