// Products of groups whose sizes are known only at run time.
#include "ops/products/products.h"

namespace vj {
namespace {

struct GroupedAttributes {
  GroupedGemm::Along along;

  VJ_ATTRIBUTES(along)
};

bool accepts_grouped(const Shape& shape, const Dims& strides) {
  return shape.size() == 1 ? is_row_major(shape, strides) : blas_can_read(shape, strides);
}

Launches lower_grouped(const CallSite& site) {
  Gemm gemm = gemm_of(site);
  gemm.batch = site.inputs[2].shape[0];
  Launch launch{GroupedGemm{gemm, site.attributes.as<GroupedAttributes>().along}};
  launch.arguments = {site.inputs[0].argument, site.inputs[1].argument, site.output.argument,
                      site.inputs[2].argument};
  launch.work = gemm.m * gemm.n * gemm.k;
  return launch;
}

constexpr Op kGrouped{.name = "grouped_matmul",
                      .kind = Kind::Call,
                      .lower = lower_grouped,
                      .accepts = accepts_grouped};

}  // namespace

Expr grouped_gemm(const Expr& a, const Expr& b, const Expr& ends, GroupedGemm::Along along) {
  const Shape shape{along == GroupedGemm::Along::Rows ? 1 : ends->size(), a->shape[1], b->shape[2]};
  check_shape(kGrouped.name, shape);
  return call({&kGrouped, a->dtype, shape, GroupedAttributes{along}},
              {a, b, cast(ends, DType::Int64)});
}

}  // namespace vj
