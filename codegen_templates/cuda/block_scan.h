// Defined by cuda/cub_scan.h in a library of its own, and inlined when that is linked.
#pragma once

#include "common/math.h"

// The total of the threads before this one. Sets `all` to the block's.
template <class Monoid, class T, int Threads>
__device__ T block_exclusive_scan(T x, T& all);
