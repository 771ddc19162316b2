// The operands of products, as BLAS and the generated kernels read them.
#include "backend/backend.h"
#include "ir/address.h"
#include "ops/products/products.h"

namespace vj {

bool has_own_products(const Expr& x) {
  if (!x->device.is_cuda()) return size_of(x->dtype) > 1;
  if (!is_float(x->dtype) || x->dtype == DType::Float64) return false;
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

bool uses_tf32(const Expr& x) {
  return flags.tf32 && x->device.is_cuda() && x->dtype == DType::Float32;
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
  launch.work = gemm.work();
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
  // Unlike two constants, two of these are known to be equal, so products can share the copy.
  const Expr zeros = affine(missing, {0, Dims(missing.size(), 0)}, DType::Int32, x->device);
  return concat(Exprs{x, cast(zeros, x->dtype)}, at);
}

// The copy is an insert, which the producer of `x` may write. Long lines start on a cache line.
Expr with_aligned_rows(const Expr& x) {
  constexpr int kMaxViews = 8;
  const Node* node = x.get();
  std::optional<Layout> layout = Layout{0, row_major_strides(x->shape)};
  for (int step = 0; layout && step < kMaxViews && !node->evaluated() && node->is_view(); ++step) {
    layout = compose(x->shape, *layout, node->shape, view_map(*node));
    node = node->value_inputs()[0].input.get();
  }
  if (layout && node->evaluated())
    layout = compose(x->shape, *layout, node->shape, {0, node->value.layout.strides});
  const auto given = layout ? gemm_operand(x->shape, layout->strides) : std::nullopt;
  const int axis = given && given->transposed ? 1 : 2;
  const int64_t unit = kVectorBytes / size_of(x->dtype);
  if ((given ? given->leading | given->batch_stride : x->shape[2]) % unit == 0) return x;
  if (x->shape[axis] % unit == 0) return x;
  return composite(kPassesOn, {x}, {}, [&] {
    const int64_t length = x->shape[axis], line = terms_of_step(size_of(x->dtype));
    const Expr padded = padded_to(move_axis(x, axis, 2), 2, length > 2 * line ? line : unit);
    return move_axis(slice(padded, 2, 0, length), 2, axis);
  });
}

void check_counts(std::string_view op, std::initializer_list<int64_t> counts) {
  if (std::max(counts) > kMaxProductCount)
    fail(ErrorKind::Value, "{}: on a GPU, sizes must be at most 2**30", op);
}

}  // namespace vj
