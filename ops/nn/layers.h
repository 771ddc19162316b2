// The parts of vj.nn that have gradient rules of their own. The package checks their arguments.
#pragma once

#include "ops/ops.h"

namespace vj {

// attention.cpp. These broadcast to the scores, (..., heads, queries, keys), and may be null.
struct AttentionMasks {
  Expr bias;  // added to the scores
  Expr seen;  // false where a key is hidden from a query
  Expr kept;  // false where dropout zeroes a weight
};

// Of arrays (..., heads, positions, features) with one float dtype.
Expr attention(const Expr& q, const Expr& k, const Expr& v, const Operand& scale,
               const AttentionMasks& masks);

// cross_entropy.cpp. The loss of each row of logits (..., classes), which are at least float32.
// The other two have shape (..., 1), and so has the result. It is 0 where `counted` is false.
Expr cross_entropy(const Expr& logits, const Expr& targets, const Expr& counted);

}  // namespace vj
