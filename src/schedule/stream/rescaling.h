// Lets one pass through a row compute sums whose terms use other totals of that row.
//
// Two rules do that. A factor that is the same along the row, such as a softmax's 1 / sum, is left
// out of the terms and applied to their sum. And exp(x - shift) is taken from the maximum of x so
// far, the *peak*; when that rises, what has been summed *decays* by exp(old - new) (Milakov and
// Gimelshein, 2018). A last factor of exp(peak - shift) follows. Both move roundings, so they
// apply only in a stream.
//
// A log-sum-exp counts the terms that tie with the peak apart. When it rises, those join the rest.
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
    int shifted = -1;             // x - shift, if it decays
    bool is_exponential = false;  // and nothing else, so it is at most 1, and 0 for a score of -inf
    int stand_in = -1;  // the input that it is computed as, if its own factor is one of those
    int ties = -1;      // the total that counts them, if it is the exponential of the rest

    bool decays() const { return shifted >= 0; }
  };

  int peak = -1, score = -1;  // values, or -1 if nothing decays
  std::vector<int> shifts;
  std::vector<Deferred> values;
};

// Unset if some term uses a total in another way, and so needs a pass of its own.
std::optional<Rescaling> find_rescaling(const Kernel& kernel, const StreamValues& values);

// Likewise leaves out of a mix's weights their last factors that are the same along the row, such
// as the scale in a gradient. Weights of float16 keep theirs, since their range is small.
void defer_scales(Rescaling& rescaling, const Kernel& kernel, const StreamValues& values);

}  // namespace vj
