// Factorisations and solves through cuSOLVER and cuBLAS.
#pragma once

#include "backend/cuda/launcher.h"

namespace vj {

// The libraries' handles on one device.
struct SolverSession;

std::shared_ptr<SolverSession> open_solver(const Queue& queue, Backend& backend);
std::shared_ptr<Launchable> prepare_solver(const std::shared_ptr<SolverSession>& session,
                                           Launcher& launcher, const MatrixRoutine& routine);

}  // namespace vj
