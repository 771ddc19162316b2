// Times each launch between two events.
//
// An idle device would reach the first event before the host had sent the launch, and so count the
// host's time. A gate kernel therefore holds the stream until the launch and both events are in it.
#pragma once

#include "backend/cuda/launcher.h"

namespace vj {

std::unique_ptr<Stopwatch> make_cuda_stopwatch(const Queue& queue, Launcher& launcher,
                                               Backend& backend);

}  // namespace vj
