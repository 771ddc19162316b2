// Collectives between the GPUs of a job, by NCCL, which is loaded at first use.
#pragma once

#include <memory>

#include "backend/cuda/driver.h"
#include "backend/world.h"

namespace vj {

struct NcclSession;

// Waits for every process to do the same.
std::shared_ptr<NcclSession> open_nccl(const Queue& queue, int gpu);

// Adds it to the queue's stream.
void enqueue_collective(const NcclSession& session, const Collective& collective);

}  // namespace vj
