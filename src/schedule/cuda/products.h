// Fuses a matrix product of narrow floats with the kernel that reads it, which becomes its
// epilogue.
//
// That kernel must read each of the product's elements once, and may total its columns, or else
// its rows if it stores nothing for each element. Each candidate is a main loop and a tile. The
// alternative is the product followed by the kernel alone: the library's, if it has one.
#pragma once

#include "schedule/schedule.h"

namespace vj {

// Whether it has no library call, or is large, with a dtype and layout that a kernel can load.
bool can_generate(const Gemm& gemm, const Target& target);

// Makes `kernel`, whose loops are in order, the epilogue of the node `product`. It then also stores
// that if it `is_kept`. False if it cannot be one.
bool make_epilogue(Kernel& kernel, int product, const Gemm& gemm, bool is_kept);

// The epilogue that only stores it.
Kernel plain_epilogue(int product, const Gemm& gemm);

struct FusedProduct {
  Kernel kernel;
  Schedule schedule;
};

// The candidate of this `rank` by cost, unless that is the alternative. `time_alone` is the
// estimate for the kernel by itself, and 0 for a plain epilogue.
std::optional<FusedProduct> choose_product_schedule(const Kernel& epilogue, const Gemm& gemm,
                                                    double time_alone, const Target& target,
                                                    int rank);

}  // namespace vj
