// The private functions that vj.nn and vj.optim are built on: see ops/training.h.
#pragma once

#include "bindings/convert.h"

namespace vj {

void bind_training(py::module_& m);

}  // namespace vj
