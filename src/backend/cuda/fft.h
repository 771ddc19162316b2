// Fourier transforms through cuFFT.
#pragma once

#include "backend/cuda/launcher.h"

namespace vj {

std::shared_ptr<Launchable> prepare_cufft(const Queue& queue, Launcher& launcher,
                                          const FourierTransform& transform);

}  // namespace vj
