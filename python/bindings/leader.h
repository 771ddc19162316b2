// Which of an op's arguments decides the device and the precision of its host data.
#pragma once

#include "bindings/var_type.h"

namespace vj {

// A Var to pass as `beside`, or None: see `leader` in varjit/_array/conversion.py.
inline py::object leader_of(const py::tuple& items) {
  for (const py::handle item : items) {
    if (as_var(item) == nullptr)
      return py::module_::import("varjit._array.conversion").attr("leader")(items);
  }
  return py::none();
}

}  // namespace vj
