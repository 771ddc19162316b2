// A tree is nested lists, tuples and dicts. This is the one place that opens and rebuilds them.
#pragma once

#include "bindings/convert.h"

namespace vj {

// Adds the Vars of a tree, also those inside objects such as sparse matrices.
void add_vars_in(py::handle tree, SmallVector<Expr, 8>& found);

// Whether a class statement made it, so that it adds no state that C code keeps.
bool is_python_class(py::handle type);

// How a tree is taken apart into its arrays, its floats and the rest.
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

}  // namespace vj
