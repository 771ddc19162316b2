#include "schedule/cuda/product_cost.h"

#include "common/mma/sizes.h"

namespace vj {

double library_time(const Gemm& g, const Target& target) {
  return 4000 + 2.0 * g.batch * g.m * g.n * g.k / 5200 / target.processors;
}

double fused_product_time(const Schedule& s, const Tally& tally, const Target& target) {
  const ProductSchedule& p = *s.product;
  const double waves = ceil_div(s.row_tiles * s.splits, target.processors);
  const double sums = 2.0 * kTileRows * p.columns * p.gemm.k /
                      (p.loop == MainLoop::MmaSync ? 3000
                       : p.columns == 256          ? 5200
                                                   : 4500);
  const double finish = kTileRows * p.columns * tally.instructions / 180;
  return 4000 + waves * std::max(sums, finish) + finish;
}

}  // namespace vj
