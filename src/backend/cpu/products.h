// Products through OpenBLAS.
#pragma once

#include "backend/backend.h"

namespace vj {

// gemm.cpp
std::shared_ptr<Launchable> prepare_blas(const Gemm& gemm);

// convolution.cpp
std::shared_ptr<Launchable> prepare_blas(const Convolution& convolution);

}  // namespace vj
