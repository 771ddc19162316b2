// A method that tells when its object is a temporary, as x[0] is in `x[0][1] = 5`.
//
// The interpreter passes it the object with no further reference, which is so neither for a Python
// function nor for one of pybind11's. It is made of two functions: the one to call as a rule,
// and the one for a temporary.
#pragma once

#include <Python.h>

namespace vj {

// A new reference to the type, or null with the error set.
PyObject* make_in_place_type();

}  // namespace vj
