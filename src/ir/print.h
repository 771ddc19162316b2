// A kernel as text. This is a sum along the rows of the array that node 0 of the graph holds:
//
//     for i0 < 64 (parallel), i1 < 512 (reduced):
//       v0 = load %0[512*i0 + i1] : float32
//       v1 = reduce sum(v0) along i1 : float32
//       store %1[i0] = v1
#pragma once

#include "graph/stream.h"
#include "ir/kernel.h"

namespace vj {

std::string print_value(const Kernel& kernel, int value);
std::string print_store(const Store& store);
std::string print(const Kernel& kernel);
// That of a stream, whose stores of weights are mixes.
std::string print(const Kernel& kernel, const Stream& stream);

}  // namespace vj
