// From Python's values to the core's and back. Arguments are taken as plain handles and converted
// here, so that each error names its op and what it got.
#pragma once

#include "bindings/var_type.h"
#include "graph/memo.h"
#include "ops/ops.h"

namespace vj {

using OpName = std::string_view;

inline py::object borrowed(py::handle object) { return py::reinterpret_borrow<py::object>(object); }

// Takes over what a function of the C API has made, or throws its error.
inline py::object owned(PyObject* made) {
  if (made == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

[[noreturn]] void wrong_type(OpName op, std::string_view name, std::string_view expected,
                             py::handle got);

Var& to_self(py::handle object);

inline bool is_sequence(py::handle object) {
  return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
}

// Those of a list or tuple, and none of anything else.
inline std::span<PyObject* const> items_of(PyObject* sequence) {
  if (!is_sequence(sequence)) return {};
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(Py_SIZE(sequence))};
}

// Unset unless `object` is a Python or NumPy number.
std::optional<Scalar> as_scalar(OpName op, py::handle object);

// See varjit/_array/floats.py.
bool is_live_float(py::handle object);

// Unset unless `object` is a LiveFloat of the call that is being recorded.
std::optional<Operand> as_live_float(py::handle object);

// Whether to_operand would take it.
bool is_operand(py::handle object);

// The Var to pass as `beside`, or None: see `leader` in varjit/_array/conversion.py.
py::object leader_of(const py::tuple& items);
// Whether a call can skip leader_of, which runs Python: it has a Var, and no host data.
bool needs_no_leader(py::handle array, py::handle second, py::handle third);

// If `beside` is a Var, host data goes to its device, and Python's numbers keep its precision.
Operand to_operand(OpName op, py::handle object, py::handle beside = {});
// Likewise, for what is to be put in the Var `target`. A list of ints must fit its dtype.
Operand to_assigned(OpName op, py::handle object, py::handle target);
Expr to_expr(OpName op, py::handle object, py::handle beside = {});
std::vector<Expr> to_exprs(OpName op, py::handle objects);
py::tuple to_items(OpName op, std::string_view name, py::handle object);  // of a list or tuple

// Reads an array of shape (), and passes anything else through.
py::object item_if_zero_dimensional(py::handle object);
Scalar to_scalar(OpName op, std::string_view name, py::handle object);
bool to_flag(OpName op, std::string_view name, py::handle object);
double to_real(OpName op, std::string_view name, py::handle object);
int64_t to_integer(OpName op, std::string_view name, py::handle object);
Dims to_dims(OpName op, std::string_view name, py::handle object);  // an int or a sequence of them
Shape to_shape(OpName op, py::handle object);
// The array to work on and its axis. None stands for the one axis of `x` flattened.
std::pair<Expr, int64_t> with_axis_or_flat(OpName op, Expr x, py::handle axis);

// None gives the default.
DType to_dtype(OpName op, py::handle object, std::optional<DType> fallback = std::nullopt);
Device to_device_name(OpName op, py::handle object);

// Of a varjit or NumPy dtype, or a name. Unset for anything else.
std::optional<DType> as_dtype(py::handle object);

// A cast that a user asks for. It refuses to drop an imaginary part.
Expr user_cast(OpName op, const Expr& x, DType dtype);

std::string type_name(py::handle object);
py::str from_text(std::string_view text);  // which, like a path, need not be UTF-8
py::tuple from_dims(const Dims& dims);
py::object from_dtype(DType dtype);
py::object numpy_dtype(DType dtype);

// A copy that no later write by another library reaches.
Expr snapshot(const Expr& node);

// `node`, or if a Var holds that, a new one of the same value.
Expr unheld(Expr node);

// The Var that an op returns. No other Var holds its node, so it is a gradient target of its own.
Var to_var(Expr result, bool requires_grad = false);

py::list to_vars(std::span<const Expr> results);  // with None for null

void set_requires_grad(Var& var, bool wanted);

// What in-place syntax does: `var` holds `value` from now on. A marked Var that derives from no
// other marked one becomes a new leaf. Unless that is under no_grad or from a gradient, a gradient
// that the cut leaves incomplete is an error.
void update(Var& var, const Expr& value);

}  // namespace vj
