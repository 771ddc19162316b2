// In-place syntax: see update() in convert.h, and varjit/_array/in_place.py.
#pragma once

#include <pybind11/pybind11.h>

namespace vj {

void bind_updates(pybind11::module_& m);

}  // namespace vj
