// Matrix products through cuBLASLt.
#pragma once

#include <library_types.h>

#include "backend/cuda/launcher.h"

namespace vj {

cudaDataType data_type(DType dtype);

// The library's handle and workspace on one device.
struct BlasSession;

std::shared_ptr<BlasSession> open_blas(const Queue& queue, Backend& backend);
std::shared_ptr<Launchable> prepare_cublas(const std::shared_ptr<BlasSession>& session,
                                           Launcher& launcher, const Gemm& gemm);

}  // namespace vj
