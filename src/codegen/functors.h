// The body of a fused kernel's functor. Each declares in `arguments` what its text reads.
#pragma once

#include "codegen/arguments.h"
#include "schedule/tiling.h"

namespace vj {

struct FunctorBodies {
  std::string run;
  std::string prefetch;  // may be empty
};

// Against the interface in codegen_templates/common/tile.h.
FunctorBodies write_tile_functor(const Kernel& kernel, const Tiling& tiling, const Graph& graph,
                                 ArgumentList& arguments);

// Against that in codegen_templates/common/cell.h.
std::string write_cell_functor(const Kernel& kernel, const Graph& graph, ArgumentList& arguments);

// The functor of a call that fuses, against the interface in codegen_templates/common/lines.h.
// `input` computes the call's first input, and `users` all that is stored.
CallFunctor write_call_functor(const Kernel& input, const Kernel& users, const Graph& graph);

}  // namespace vj
