// The kernels that sort and select in the rows of a matrix. They take the SortArgs of
// codegen_templates/common/sort/args.h.
#pragma once

#include "ops/support.h"

namespace vj {

struct SortAttributes {
  bool descending;
  int bits;  // of a key, from the lowest, that may differ

  VJ_ATTRIBUTES(descending, bits)
};

// To [rows, kept]: the first elements of each sorted row, or their indices.
Launches lower_sort(const CallSite& site);
Launches lower_argsort(const CallSite& site);

// To [rows, tiles, kept]: the indices of the elements that would come first in each tile.
Launches lower_select(const CallSite& site);

}  // namespace vj
