// The nodes of the libraries' routines, for vj.linalg and vj.fft. Those check the arguments, and
// give the gradients. Inputs may have any shape of the right size, and outputs are vectors.
#pragma once

#include "base/routines.h"
#include "ops/support.h"

namespace vj {

// No size may be 0.
Exprs matrix_routine(const MatrixRoutine& routine, const Exprs& inputs);
Expr fourier_transform(const FourierTransform& transform, const Expr& x);

}  // namespace vj
