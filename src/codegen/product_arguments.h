// The arguments of a product's main loop, which come before its epilogue's: any tensor maps, and
// ProductArgs of codegen_templates/cuda/mma/product.h.
#pragma once

#include <span>

#include "schedule/schedule.h"

namespace vj {

// `arrays` are the arguments of the Gemm, as it was before any transpose.
void add_product_arguments(Launch& launch, const ProductSchedule& product,
                           std::span<const Argument> arrays);

}  // namespace vj
