// Lets one pass through a row compute sums whose terms use other totals of that row.
//
// Two rules do that. A factor that is the same along the row, such as a softmax's 1 / sum, is left
// out of the terms and applied to their sum. And exp(x - max(x)) is taken from the maximum so far,
// the *peak*; when that rises, what has been summed *decays* by exp(old - new) (Milakov and
// Gimelshein, 2018). Both move roundings, so they apply only in a stream.
#pragma once

#include "schedule/stream/values.h"

namespace vj {

struct Rescaling {
  struct Factor {
    int value;
    bool divides;
  };

  // What a value lacks, when it is computed in the pass.
  struct Deferred {
    std::vector<Factor> factors;
    bool decays = false;
    bool is_exponential = false;  // and nothing else, so it is at most 1, and 0 for a score of -inf
    int stand_in = -1;  // the input that it is computed as, if its own factor is one of those
  };

  // These are values, or -1 if nothing decays. The shift is the peak or a guard of it, as in
  // where(peak == -inf, 0, peak), and is subtracted from the score.
  int peak = -1, score = -1, shift = -1;
  std::vector<Deferred> values;
};

// Unset if some term uses a total in another way, and so needs a pass of its own.
std::optional<Rescaling> find_rescaling(const Kernel& kernel, const StreamValues& values);

}  // namespace vj
