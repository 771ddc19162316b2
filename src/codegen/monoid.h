// The source of a monoid that a user's function was traced into.
//
// It works on a State: a field for each array of the scan, and a flag. The flag is clear in the
// identity, so the function need not have one.
#pragma once

#include "graph/node.h"

namespace vj {

struct MonoidTrace {
  std::span<const Expr> left, right, results;  // by field
  std::span<const Expr> carried;  // more fields, which are the same in all of a row's states
  // The nodes between those, inputs first: constants, elementwise ops, and views that move nothing.
  std::span<const Node* const> steps;
};

struct MonoidSource {
  std::string name, definition;
  int bytes;  // of a State
};

// Equal traces give one object, which lives until the process ends, as their kernels do.
const MonoidSource& write_monoid(const MonoidTrace& trace);

}  // namespace vj
