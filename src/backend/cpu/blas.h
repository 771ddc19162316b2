// Matrix products through OpenBLAS.
#pragma once

#include "backend/backend.h"

namespace vj {

std::shared_ptr<Launchable> prepare_blas(const Gemm& gemm);

}  // namespace vj
