// The main loops and tiles that a generated matrix product could have.
#pragma once

#include "schedule/cuda/products.h"

namespace vj {

inline constexpr int kTotalBytes = 4;  // of each total of a column

inline int64_t tiles_down(const Gemm& gemm, int rows = kTileRows) {
  return ceil_div(gemm.tiled_rows(), rows);
}

// The narrowest tiles of wgmma that are no more than those of `most` columns. Where lines run along
// the columns, each tile starts a cache line.
inline int even_width(const Gemm& gemm, int most) {
  const int64_t tiles = ceil_div(gemm.n, most);
  const int unit = tiles == 1 || gemm.b.transposed ? kColumnUnit : kBoxSide;
  return static_cast<int>(round_up(ceil_div(gemm.n, tiles), unit));
}

// That one block may have.
int shared_memory_of(const Target& target);

// As CUDA's functions of doubles do, which complex numbers use too. See wgmma_product.h.
bool may_make_calls(const Kernel& kernel);

// Whether it has enough results for tiles of kTileRows.
bool is_large(const Gemm& gemm);

// Whether an epilogue's vectors lie along the product's columns.
bool follows_transpose(const Kernel& epilogue);

std::vector<ProductSchedule> tiles_for(const ProductSite& site, const Target& target);

// That a thread of a skinny product needs.
int skinny_registers(const ProductSchedule& product);

}  // namespace vj
