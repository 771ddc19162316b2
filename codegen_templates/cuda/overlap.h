#pragma once

#include "common/types.h"

// A kernel is launched while the one before it drains, so it must wait before it touches memory.
VJ_INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}
