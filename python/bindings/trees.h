// Nested lists, tuples and dicts, taken apart into their arrays, their floats and all the rest.
#pragma once

#include "bindings/convert.h"

namespace vj {

// What an object such as a sparse matrix is made of, as its type's `_make` takes it. Null for
// anything else.
py::object parts_of(py::handle object);

// Whether a class statement made it, so that it adds no state that C code keeps.
bool is_python_class(py::handle type);

enum class TreeUse : uint8_t {
  Vars,       // the arrays are Vars, and the structure holds every other leaf
  Results,    // leaves other than None, ints, strings and classes go to `objects`
  Arguments,  // likewise, and other libraries' arrays count; the structure is then hashable
};

struct FlatTree {
  py::object structure;
  py::list arrays, floats, objects;
};

// A container whose id is in `whole` is a leaf.
FlatTree flatten_tree(py::handle tree, TreeUse use, py::handle whole = {});

py::object unflatten_tree(py::handle structure, const py::list& arrays, const py::list& floats,
                          const py::list& objects);

}  // namespace vj
