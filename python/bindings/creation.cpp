// The ways to make a Var from nothing. The package gives them their faces.
#include <pybind11/numpy.h>

#include "bindings/bindings.h"
#include "ops/random/random.h"
#include "ops/support.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

Var from_numpy(const py::array& array, py::handle device) {
  const std::optional<DType> dtype = as_dtype(array.dtype());
  if (!dtype || (array.flags() & py::array::c_style) == 0 ||
      !array.dtype().attr("isnative").cast<bool>()) {
    fail(ErrorKind::Type, "asarray: needs bools, integers, floats or complex numbers, got {}",
         py::str(array.dtype()).cast<std::string>());
  }
  return to_var(upload(*dtype, Shape(array.shape(), array.shape() + array.ndim()),
                       to_device_name("asarray", device), array.data()));
}

Var filled(OpName op, py::handle shape, py::handle value, py::handle dtype, py::handle device) {
  if (const std::optional<Operand> live = as_live_float(value)) {
    if (const DType wanted = to_dtype(op, dtype, default_float()); is_inexact(wanted))
      return to_var(full_of(to_shape(op, shape), *live, wanted, to_device_name(op, device)));
  }
  const Scalar scalar = as_scalar(op, value).value_or(false);
  if (!is_complex(scalar)) to_scalar(op, "fill_value", value);  // which refuses what is no number
  return to_var(full(to_shape(op, shape), scalar, to_dtype(op, dtype, default_dtype(scalar)),
                     to_device_name(op, device)));
}

Var counted(py::handle start, py::handle stop, py::handle step, py::handle dtype,
            py::handle device) {
  const auto number = [](std::string_view name, py::handle given) {
    return to_scalar("arange", name, item_if_zero_dimensional(given));
  };
  const std::array<Scalar, 3> bounds{number("start", start), number("stop", stop),
                                     number("step", step)};
  DType common = DType::Int64;
  for (const Scalar& bound : bounds) common = promote("arange", common, default_dtype(bound));
  return to_var(arange(bounds[0], bounds[1], bounds[2], to_dtype("arange", dtype, common),
                       to_device_name("arange", device)));
}

void bind_random(py::module_& m) {
  const auto bind = [&](const char* op, Expr (*draw)(const Shape&, DType, Device)) {
    m.def(strf("_{}", op).c_str(), [=](py::handle shape, py::handle dtype, py::handle device) {
      return to_var(draw(to_shape(op, shape), to_dtype(op, dtype, default_float()),
                         to_device_name(op, device)));
    });
  };
  bind("uniform", random_uniform);
  bind("normal", random_normal);
  m.def("_randint",
        [](py::handle low, py::handle high, py::handle shape, py::handle dtype, py::handle device) {
          const OpName op = "randint";
          return to_var(random_integers(
              to_shape(op, shape), to_integer(op, "low", low), to_integer(op, "high", high),
              to_dtype(op, dtype, DType::Int64), to_device_name(op, device)));
        });
  m.def("_permutation", [](py::handle length, py::handle device) {
    const OpName op = "permutation";
    return to_var(random_permutation(to_integer(op, "n", length), to_device_name(op, device)));
  });
  m.def("_checked", [](py::handle values, py::handle ok, const std::string& message) {
    const OpName op = "check";
    return to_var(checked(to_expr(op, values), to_expr(op, ok), {ErrorKind::Value, message}));
  });
  m.def("_random_state", [] { return std::pair(random_state.seed, random_state.stream); });
  m.def("_set_random_state", [](uint64_t seed, uint64_t stream) {
    set_random_state({seed, stream});
  });
}

}  // namespace

void bind_creation(py::module_& m) {
  m.def("_from_host", from_numpy);
  m.def("_full", filled);
  m.def("_arange", counted);
  bind_random(m);
}

}  // namespace vj
