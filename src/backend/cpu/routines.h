// LAPACK, which OpenBLAS has, and the host's FFT.
#pragma once

#include "backend/backend.h"

namespace vj {

std::shared_ptr<Launchable> prepare_lapack(const MatrixRoutine& routine);
std::shared_ptr<Launchable> prepare_host_fft(const FourierTransform& transform);

}  // namespace vj
