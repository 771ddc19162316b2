// The TypeError for a call that does not fit a bound function's signature.
#pragma once

#include <pybind11/pybind11.h>

namespace vj {

// pybind11's own message holds the repr of each argument, which evaluates Vars. This replaces it
// for every function, method and property that `m` and its classes have so far.
void describe_wrong_calls(const pybind11::module_& m);

}  // namespace vj
