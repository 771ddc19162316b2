// See varjit/_transforms/checkpoint.py.
#include "ops/transform/checkpoint.h"

#include "bindings/bindings.h"
#include "bindings/trees.h"

namespace vj {

void bind_checkpoint(py::module_& m) {
  m.def("_last_node_id", last_node_id);
  m.def("_checkpointed", [](uint64_t last_older_id, py::handle result) {
    const FlatTree flat = flatten_tree(result, TreeUse::Vars);
    std::vector<Var*> vars;
    for (const py::handle array : flat.arrays) vars.push_back(&to_self(array));
    checkpoint(vars, last_older_id);
    return borrowed(result);
  });
}

}  // namespace vj
