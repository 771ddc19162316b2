// Finds a gradient's sums along rows that follow from other sinks, and so need no pass of their
// own.
//
// A sum's term is multiplied out, and what is the same along the row is taken out of each part.
// A part is then known if another sum has it, or if it is a mix's weight w times a source that
// shares the mix's panel: sum(w * (a @ v')) = sum(a * (w @ v)) along each row. That covers the
// gradient of a softmax, whoever wrote it.
//
// A mix's weights are rounded, so a sum that the pairs do not use again is left as it is.
//
// Where one weight is near 1, that gradient is a small difference of such a sum and the source. So
// the mix then keeps the remainder of its rounding, and the source is not rounded.
#pragma once

#include "schedule/stream/pairs.h"
#include "schedule/stream/panels.h"

namespace vj {

// Defines those sums anew, and takes them from the sinks.
void derive_totals(GraphEditor& editor, Pairs& pairs, Panels& panels);

}  // namespace vj
