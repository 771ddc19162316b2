// The parts of the extension module, one to a file.
#pragma once

#include "bindings/convert.h"

namespace vj {

// Slots of the Var type, for the rows of the elementwise table that are operators.
std::vector<PyType_Slot> operator_slots();

void bind_types(py::module_& m);
void bind_var(VarClass& var);
void bind_indexing(py::module_& m, VarClass& var);
void bind_updates(py::module_& m);
void bind_in_place(py::module_& m);
void bind_sorting(py::module_& m, VarClass& var);
void bind_elementwise(py::module_& m, VarClass& var);
void bind_creation(py::module_& m);
void bind_shapes(py::module_& m, VarClass& var);
void bind_math(py::module_& m, VarClass& var);
void bind_products(py::module_& m, VarClass& var);
void bind_linalg(py::module_& m);
void bind_meta_ops(py::module_& m, VarClass& var);
void bind_custom_ops(py::module_& m);
void bind_vmap(py::module_& m);
void bind_checkpoint(py::module_& m);
void bind_loops(py::module_& m);
void bind_sparse(py::module_& m);
void bind_distributed(py::module_& m);
void bind_dlpack(py::module_& m, VarClass& var);
void bind_cuda_interface(py::module_& m);
void bind_runtime(py::module_& m);
void bind_trees(py::module_& m);
void bind_training(py::module_& m);
void bind_jit(py::module_& m);
void bind_guards(py::module_& m);
void bind_tracer(py::module_& m);
void bind_cache(py::module_& m);
void bind_plans(py::module_& m);

// Gives the core what it needs from Python: see base/host.h.
void install_host();

// Replaces the TypeError of a call that does not fit, for every function, method and property that
// the module and its classes have so far.
void describe_wrong_calls(py::handle owner);

// The Vars in nested lists, tuples, dicts and sparse matrices.
SmallVector<Expr, 8> vars_in(py::handle tree);

inline py::object not_implemented() { return borrowed(Py_NotImplemented); }

// Defines both vj.name(x, ...) and x.name(...).
template <class F, class... Extra>
void def_both(py::module_& m, VarClass& var, const char* name, F f, const Extra&... extra) {
  m.def(name, f, py::arg("x"), extra...);
  var.def(name, f, extra...);
}

inline Expr combine(const ElementwiseOp& op, py::handle x, py::handle y) {
  return apply(op, to_operand(op.name, x, y), to_operand(op.name, y, x));
}

// `value` in x's dtype and the given shape, for in-place syntax. Refuses to lose a kind of number.
Expr conform(OpName op, const Operand& value, const Node& x, const Shape& shape);

}  // namespace vj
