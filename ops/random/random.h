// Counter-based random numbers. Each array takes the next stream when it is made, and an element
// depends only on the seed, that stream and its position.
#pragma once

#include "graph/node.h"

namespace vj {

struct RandomState {
  uint64_t seed = 0;
  uint64_t stream = 0;
};

inline RandomState random_state;

void set_random_state(RandomState state);

// These two give at least float32, for the caller to scale and then round to `dtype`.
Expr random_uniform(const Shape& shape, DType dtype, Device device);  // in [0, 1)
Expr random_normal(const Shape& shape, DType dtype, Device device);
Expr random_integers(const Shape& shape, int64_t low, int64_t high, DType dtype, Device device);
Expr random_permutation(int64_t length, Device device);

}  // namespace vj
