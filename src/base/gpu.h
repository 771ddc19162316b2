// What a process can know of its GPUs without opening one.
#pragma once

namespace vj {

// Set in a process that was forked after the driver started. Its threads, locks and mappings do not
// carry over, so it is never entered again, not even by a destructor.
inline bool driver_is_lost = false;

// The GPU that "cuda" means. Each rank of a job has another.
inline int own_gpu = 0;

// True also for one that cannot be opened. It starts the driver, but makes no context.
bool gpu_is_present();

}  // namespace vj
