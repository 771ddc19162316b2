// Fuses a matrix product of narrow floats with the kernel that reads it, which becomes its
// epilogue, and with those that compute its operands, which become its prologues.
//
// An epilogue must read each of the product's elements once, and may total its columns or all
// of it, or else its rows if it stores nothing for each element. It may take two products of one
// left operand. Each candidate is a main loop and a tile. The alternative is the product between
// kernels of their own: the library's, if it has one.
#pragma once

#include "schedule/schedule.h"

namespace vj {

// Whether it has no library call, or is large or skinny and of 16 bits.
bool can_generate(const Gemm& gemm, const Target& target);

// Whether it has few rows beside a large right operand.
bool is_skinny(const Gemm& gemm);

// Whether a prologue could pay for this operand.
bool could_compute(const Gemm& gemm, bool is_left);

// See schedule/cuda/prologues.h.
struct ProductOperand {
  std::vector<Prologue> loaded;    // from its array. Only a skinny product needs these
  std::vector<Prologue> computed;  // in the place of the kernel that would store that
};

struct ProductSite {
  Gemm gemm;
  Kernel epilogue;
  // a, b and the b of any second product. Empty if none has a prologue.
  std::vector<ProductOperand> operands = {};
};

struct ReadProduct {
  int node;
  bool is_kept;  // its epilogue then stores it too
};

// Makes `kernel`, whose loops are in order, the epilogue of one product or two. False if it cannot
// be one.
bool make_epilogue(Kernel& kernel, std::span<const ReadProduct> products, const Gemm& gemm);

// The epilogue that only stores it.
Kernel plain_epilogue(int product, const Gemm& gemm);

struct FusedProduct {
  Kernel kernel;
  Schedule schedule;
};

// The candidate of this `rank` by cost, unless that is the alternative. The first of `sites` has
// one product, and any second has two. `time_alone` is the estimate for the epilogue by itself, and
// 0 for a plain one.
std::optional<FusedProduct> choose_product_schedule(std::span<const ProductSite> sites,
                                                    double time_alone, const Target& target,
                                                    int rank);

}  // namespace vj
