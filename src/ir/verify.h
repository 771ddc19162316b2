#pragma once

#include "ir/kernel.h"

namespace vj {

// Checks that each value has the inputs and fields that its Opcode asks for, that addresses fit the
// axes, and that the kernel's Residence allows its reductions and scans. Throws an internal error
// that prints the first fault, so that a wrong pass is found before it gives a wrong result.
void verify(const Kernel& kernel);

}  // namespace vj
