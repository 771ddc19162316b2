// What the package's statistics and norms are composed of.
#include "bindings/statistics.h"

#include "ops/reduce/moments.h"

namespace vj {
namespace {

Over over_axes(OpName op, py::handle axis, py::handle keepdims) {
  Over over{std::nullopt, to_flag(op, "keepdims", keepdims)};
  if (!axis.is_none()) over.axes = to_dims(op, "axis", axis);
  return over;
}

}  // namespace

void bind_statistics(py::module_& m) {
  m.def("_nanmean", [](py::handle x, py::handle axis, py::handle keepdims) {
    return to_var(nanmean(to_expr("nanmean", x), over_axes("nanmean", axis, keepdims)));
  });
  for (const auto& [name, function] :
       {std::pair("_nanvar", &nanvar), std::pair("_nanstd", &nanstd)}) {
    m.def(name, [op = name + 1, f = function](py::handle x, py::handle axis, py::handle keepdims,
                                              py::handle ddof) {
      return to_var(f(to_expr(op, x), over_axes(op, axis, keepdims), to_real(op, "ddof", ddof)));
    });
  }
  m.def("_vector_norm", [](const Var& x, py::handle axes, double p) {
    return to_var(vector_norm(x.expr(), {to_dims("norm", "axis", axes), true}, p));
  });
  m.def("_scale_for", [](const std::string& op, const Var& x, py::handle axis) {
    return to_var(
        scale_for(x.expr(), Reduction(op, x.expr(), over_axes(op, axis, py::bool_(true)))));
  });
  // `x`, but a read of it raises ValueError unless the scalar `ok` holds.
  m.def("_required", [](const Var& x, const Var& ok, const std::string& message) {
    const Expr flag =
        checked(cast(ok.expr(), DType::Int32), ok.expr(), {ErrorKind::Value, message});
    return to_var(where(flag, x.expr(), false));
  });
}

}  // namespace vj
