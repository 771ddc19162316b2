// Nested lists, tuples and dicts, taken apart into their arrays, their floats and all the rest.
#pragma once

#include "bindings/convert.h"

namespace vj {

// What an object such as a sparse matrix is made of, as its type's `_make` takes it. Null for
// anything else.
py::object parts_of(py::handle object);

// The structure holds the rest, and is hashable if that is. Arrays are Vars and, among arguments,
// those of other libraries too. The structure of arguments is of use only while they live.
py::tuple flatten_tree(py::handle tree, bool are_arguments);  // (structure, arrays, floats)

py::object unflatten_tree(py::handle structure, const py::list& arrays, const py::list& floats);

}  // namespace vj
