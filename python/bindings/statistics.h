#pragma once

#include "bindings/convert.h"

namespace vj {

void bind_statistics(py::module_& m);

}  // namespace vj
