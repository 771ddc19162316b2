#include "bindings/convert.h"

#include "backend/backend.h"
#include "base/flags.h"
#include "bindings/errors.h"
#include "bindings/loans.h"
#include "ops/recording.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

py::object numpy(const char* name) { return py::module_::import("numpy").attr(name); }

Expr from_host(py::handle data, py::handle beside, bool assigned) {
  const py::object made = py::module_::import("varjit._array.conversion")
                              .attr("as_operand")(data, beside ? beside : py::none(), assigned);
  return as_var(made)->expr();
}

}  // namespace

void wrong_type(OpName op, std::string_view name, std::string_view expected, py::handle got) {
  fail(ErrorKind::Type, "{}: {} must be {}, got {}", op, name, expected, type_name(got));
}

Var& to_self(py::handle object) {
  Var* var = as_var(object);
  if (var == nullptr) wrong_type("Var", "self", "a Var", object);
  return *var;
}

std::optional<Scalar> as_scalar(OpName op, py::handle object) {
  PyObject* raw = object.ptr();
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow == 0) return value;
    const uint64_t large = PyLong_AsUnsignedLongLong(raw);
    if (PyErr_Occurred() == nullptr) return large;
    PyErr_Clear();
    fail(ErrorKind::Value, "{}: an int must fit in 64 bits; pass a float instead", op);
  }
  if (PyComplex_Check(raw))
    return std::complex(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  if (is_live_float(object)) return object.attr("__float__")().cast<double>();
  if (!py::isinstance(object, numpy("generic")) || !as_dtype(object.attr("dtype")))
    return std::nullopt;
  return as_scalar(op, object.attr("item")());
}

bool is_live_float(py::handle object) {
  return std::string_view(Py_TYPE(object.ptr())->tp_name) == "LiveFloat";
}

std::optional<Operand> as_live_float(py::handle object) {
  if (recording == nullptr || !is_live_float(object)) return std::nullopt;
  const py::object found = object.attr("_variable")();
  if (found.is_none()) return std::nullopt;
  const auto [index, value] = found.cast<std::pair<int, double>>();
  Operand operand(value);
  operand.variable = index;
  return operand;
}

bool is_operand(py::handle object) {
  return as_var(object) != nullptr || PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()) ||
         PyComplex_Check(object.ptr()) || is_sequence(object) || PyRange_Check(object.ptr()) ||
         // By NumPy's rule, an object whose __array_ufunc__ is None does its own arithmetic.
         (py::hasattr(object, "__array__") &&
          !py::getattr(object, "__array_ufunc__", py::ellipsis()).is_none());
}

py::object leader_of(const py::tuple& items) {
  for (const py::handle item : items) {
    if (as_var(item) == nullptr)
      return py::module_::import("varjit._array.conversion").attr("leader")(items);
  }
  return py::none();
}

bool needs_no_leader(py::handle array, py::handle second, py::handle third) {
  const auto is_plain = [](py::handle x) {
    return as_var(x) != nullptr || x.is_none() || PyFloat_Check(x.ptr()) || PyLong_Check(x.ptr());
  };
  return as_var(array) != nullptr && is_plain(second) && is_plain(third);
}

Operand to_operand(OpName op, py::handle object, py::handle beside) {
  if (const Var* var = as_var(object)) return var->expr();
  if (std::optional<Operand> live = as_live_float(object)) return std::move(*live);
  if (const std::optional<Scalar> scalar = as_scalar(op, object)) return *scalar;
  if (!is_operand(object)) wrong_type(op, "each input", "an array or a number", object);
  if (op == "multiply") py::module_::import("varjit._array.host").attr("refuse_matrix")(object);
  return from_host(object, beside, false);
}

Operand to_assigned(OpName op, py::handle object, py::handle target) {
  return is_sequence(object) ? from_host(object, target, true) : to_operand(op, object, target);
}

Expr to_expr(OpName op, py::handle object, py::handle beside) {
  if (const Var* var = as_var(object)) return var->expr();
  Operand operand = to_operand(op, object, beside);
  if (operand.array) return std::move(operand.array);
  const bool is_foreign = beside && !beside.is_none() && as_var(beside) == nullptr;
  const py::object leader = is_foreign ? leader_of(py::make_tuple(beside)) : py::object();
  const Var* other = as_var(is_foreign ? py::handle(leader) : beside);
  DType dtype = default_dtype(operand.scalar);
  if (other == nullptr) return cast(op, operand, dtype, default_device());
  if (is_inexact(dtype) && part_type((*other)->dtype) == DType::Float64)
    dtype = promote(op, dtype, DType::Float64);
  return cast(op, operand, dtype, (*other)->device);
}

py::tuple to_items(OpName op, std::string_view name, py::handle object) {
  if (!is_sequence(object)) wrong_type(op, name, "a list or tuple", object);
  return borrowed(object);
}

std::vector<Expr> to_exprs(OpName op, py::handle objects) {
  const py::tuple items = to_items(op, "arrays", objects);
  const py::object leader = leader_of(items);
  return map_to_vector(items, [&](py::handle item) { return to_expr(op, item, leader); });
}

py::object item_if_zero_dimensional(py::handle object) {
  const bool holds_one = py::getattr(object, "shape", py::none()).equal(py::tuple());
  if (!holds_one) return borrowed(object);
  py::module_::import("varjit._array.host").attr("refuse_masked")("item", object);
  return object.attr("item")();
}

Scalar to_scalar(OpName op, std::string_view name, py::handle object) {
  const std::optional<Scalar> scalar = as_scalar(op, object);
  if (!scalar || is_complex(*scalar)) wrong_type(op, name, "a real number", object);
  return *scalar;
}

bool to_flag(OpName op, std::string_view name, py::handle object) {
  const std::optional<Scalar> scalar = as_scalar(op, object);
  if (!scalar) wrong_type(op, name, "True or False", object);
  const double value = to_double(*scalar);
  if (value != 0 && value != 1)
    fail(ErrorKind::Type, "{}: {} must be True or False, got {}", op, name, to_string(*scalar));
  return value != 0;
}

double to_real(OpName op, std::string_view name, py::handle object) {
  return to_double(to_scalar(op, name, object));
}

int64_t to_integer(OpName op, std::string_view name, py::handle object) {
  std::optional<Scalar> scalar = as_scalar(op, object);
  if (!scalar) scalar = as_scalar(op, item_if_zero_dimensional(object));
  if (scalar && std::holds_alternative<uint64_t>(*scalar)) {
    fail(ErrorKind::Value, "{}: {} must be below 2**63, got {}", op, name, to_string(*scalar));
  }
  if (!scalar || !std::holds_alternative<int64_t>(*scalar)) wrong_type(op, name, "an int", object);
  return std::get<int64_t>(*scalar);
}

Dims to_dims(OpName op, std::string_view name, py::handle object) {
  const bool lists =
      is_sequence(object) ||
      (!PyLong_Check(object.ptr()) &&
       (PyRange_Check(object.ptr()) || py::getattr(object, "ndim", py::none()).equal(py::int_(1))));
  if (!lists) return {to_integer(op, name, object)};
  if (py::len(object) > kMaxRank)
    fail(ErrorKind::Value, "{}: {} has at most {} axes, got {}", op, name, kMaxRank,
         py::len(object));
  Dims dims;
  for (const py::handle item : object) dims.push_back(to_integer(op, name, item));
  return dims;
}

Shape to_shape(OpName op, py::handle object) {
  Shape shape = to_dims(op, "shape", object);
  check_shape(op, shape);
  return shape;
}

std::pair<Expr, int64_t> with_axis_or_flat(OpName op, Expr x, py::handle axis) {
  if (axis.is_none()) return {flatten(x), 0};
  return {std::move(x), to_integer(op, "axis", axis)};
}

std::optional<DType> as_dtype(py::handle object) {
  if (py::isinstance<DTypeInfo>(object)) return object.cast<const DTypeInfo&>().dtype;
  const bool is_text = py::isinstance<py::str>(object);
  if (const auto named = is_text ? find_dtype(object.cast<std::string_view>()) : std::nullopt)
    return named;
  if (object.ptr() == reinterpret_cast<PyObject*>(&PyFloat_Type)) return DType::Float32;
  if (object.ptr() == reinterpret_cast<PyObject*>(&PyComplex_Type)) return DType::Complex64;
  if (!is_text && !PyType_Check(object.ptr()) && !py::isinstance(object, numpy("dtype")))
    return std::nullopt;
  try {
    return find_dtype(numpy("dtype")(object).attr("name").cast<std::string>());
  } catch (const py::error_already_set&) {  // no dtype, or an abstract one such as np.floating
    return std::nullopt;
  }
}

DType to_dtype(OpName op, py::handle object, std::optional<DType> fallback) {
  const std::optional<DType> dtype = object.is_none() ? fallback : as_dtype(object);
  if (dtype)
    return widen_floats && is_inexact(*dtype) ? promote(op, *dtype, DType::Float64) : *dtype;
  const auto names =
      map_to_vector(kDTypes, [](const DTypeInfo& row) { return std::string(row.name); });
  fail(ErrorKind::Type, "{}: dtype must be one of {}, got {}", op, join(names, ", "),
       brief(object));
}

Device to_device_name(OpName op, py::handle object) {
  if (object.is_none()) return default_device();
  const bool is_text = py::isinstance<py::str>(object);
  if (!is_text && !py::isinstance<Device>(object))
    wrong_type(op, "device", "a str such as 'cuda'", object);
  const auto device =
      is_text ? parse_device(object.cast<std::string_view>()) : object.cast<Device>();
  check_exists(device);
  return device;
}

Expr user_cast(OpName op, const Expr& x, DType dtype) {
  if (is_complex(x->dtype) && !is_complex(dtype) && dtype != DType::Bool) {
    fail(ErrorKind::Type, "{}: {} would lose its imaginary part in {}; take real(x) or abs(x)", op,
         name_of(x->dtype), name_of(dtype));
  }
  return cast(x, dtype);
}

std::string type_name(py::handle object) { return Py_TYPE(object.ptr())->tp_name; }

py::str from_text(std::string_view text) {
  return owned(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

py::tuple from_dims(const Dims& dims) {
  py::tuple tuple(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) tuple[i] = py::int_(dims[i]);
  return tuple;
}

py::object from_dtype(DType dtype) {
  return py::cast(&info(dtype), py::return_value_policy::reference);
}

py::object numpy_dtype(DType dtype) {
  if (dtype == DType::BFloat16 || is_fp8(dtype))
    py::module_::import("ml_dtypes");  // registers them
  return numpy("dtype")(name_of(dtype));
}

Expr snapshot(const Expr& node) {
  Expr copied = copy(node);
  if (is_shared(node) && !is_recording) evaluate(copied);
  return copied;
}

Expr unheld(Expr node) {
  if (node->holders == 0) return node;
  Expr renamed = identity(node);
  renamed->identity = node->identity;
  return renamed;
}

Var to_var(Expr result, bool requires_grad) {
  if (live_loans > 0) result = apart_from_loans(std::move(result));
  Var var(unheld(std::move(result)));
  var.expr()->is_result = true;
  set_requires_grad(var, requires_grad);
  evaluate_if_due(var.expr());
  return var;
}

py::list to_vars(std::span<const Expr> results) {
  py::list vars;
  for (const Expr& result : results) vars.append(result ? to_python(to_var(result)) : py::none());
  return vars;
}

void set_requires_grad(Var& var, bool wanted) {
  if (wanted && !is_inexact(var->dtype)) {
    fail(ErrorKind::Type, "requires_grad: only a float or complex Var has a gradient, got {}",
         name_of(var->dtype));
  }
  var.set_marked(wanted);
}

}  // namespace vj
