// The parts of choose_schedule that depend on the device. Each is given a schedule with the
// template and order that the kernel calls for. It divides the work among threads, may choose a
// more special template, and sets the accesses that are not the plain ones for their strides.
#pragma once

#include "schedule/schedule.h"

namespace vj {

void schedule_for_cpu(Schedule& schedule, Kernel& kernel, const Target& target);
void schedule_for_cuda(Schedule& schedule, Kernel& kernel, const Target& target, int rank);

// Sets what follows from those choices: the plain accesses, the passes and the scratch memory.
void complete_schedule(Schedule& schedule, const Kernel& kernel, const Target& target);

// Gives Access::Vector to each scatter whose indices are consecutive within vectors of `width`.
void vectorise_scatters(Schedule& schedule, const Kernel& kernel, int width);

// Threads in a block of cuda/items.h, each of which moves up to `bytes` of an array. Their buffers
// must fit the 48 KiB of shared memory that a kernel may declare.
inline int item_threads(int64_t bytes) { return bytes <= 256 ? 128 : bytes <= 512 ? 64 : kWarp; }

}  // namespace vj
