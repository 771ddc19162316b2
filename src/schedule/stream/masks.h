// Finds which pairs of a stream add nothing to any sink, so that tiles of those can be skipped. A
// sink that is kept has zeros there.
//
// The answer is a condition on values that need no product. It is worked out from each sink's term
// backwards: exp(x) is 0 if x is -inf, where(c, x, k) is -inf if c fails and k is, and so on.
// Scalars are arguments, so the condition tests them too. A zero is taken to hide whatever it
// multiplies, and -inf whatever is added to it, even a NaN.
#pragma once

#include "schedule/stream/values.h"

namespace vj {

struct Mask {
  enum class Identity : uint8_t { Zero, Lowest, Highest };

  struct Test {
    enum class Is : uint8_t { True, False, Not, NotPositive, Both, Either };
    Is is;
    int first;                           // a value, or for the last two an earlier test
    int second = -1;                     // likewise
    Identity identity = Identity::Zero;  // that the value is Not
  };

  std::vector<Test> tests;  // the last holds wherever a pair may add something
  // The conditions of the masks, and what they are throughout a *full* tile.
  std::vector<std::pair<int, bool>> in_full;
  std::vector<int> values;  // that all those read

  // It is the same for `inner` neighbouring matrices, and repeats after `matrices` of those.
  int64_t inner = 1, matrices = 1;
  bool has_rows = false, has_columns = false;
};

// Unset if there is none that is worth trying on every pair, beside a kernel that would take as
// long as so many `instructions` for each.
std::optional<Mask> find_mask(const Kernel& kernel, const StreamValues& values,
                              double instructions);

}  // namespace vj
