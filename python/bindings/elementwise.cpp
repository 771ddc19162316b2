// A function and a method for each row of the elementwise table.
#include "bindings/bindings.h"

namespace vj {
namespace {

Var clip(py::handle x, py::handle low, py::handle high) {
  Expr y = to_expr("clip", x);
  if (!low.is_none()) y = binary("maximum", y, to_operand("clip", low, x));
  if (!high.is_none()) y = binary("minimum", y, to_operand("clip", high, x));
  return to_var(y);
}

Var choose(py::handle condition, py::handle a, py::handle b) {
  const py::handle beside = as_var(condition) != nullptr ? condition : as_var(a) != nullptr ? a : b;
  return to_var(where(to_expr("where", condition, beside), to_operand("where", a, beside),
                      to_operand("where", b, beside)));
}

}  // namespace

void bind_elementwise(py::module_& m, VarClass& var) {
  for (const ElementwiseOp& op : elementwise_ops()) {
    const std::string name(op.name);
    const std::string doc = strf("Elementwise: {}", substitute(op.formula, {"x", "y"}));
    if (op.arity == 1) {
      const auto f = [&op](py::handle x) { return to_var(apply(op, to_expr(op.name, x))); };
      def_both(m, var, name.c_str(), f, doc.c_str());
    } else {
      const auto f = [&op](py::handle x, py::handle y) { return to_var(combine(op, x, y)); };
      def_both(m, var, name.c_str(), f, py::arg("y"), doc.c_str());
    }
  }
  m.def("where", choose, py::arg("condition"), py::arg("x"), py::arg("y"),
        "x where the condition holds, y elsewhere.");
  def_both(m, var, "clip", clip, py::arg("min") = py::none(), py::arg("max") = py::none(),
           "minimum(maximum(x, min), max).");
  def_both(
      m, var, "astype",
      [](py::handle x, py::handle dtype) {
        return to_var(cast(to_expr("astype", x), to_dtype("astype", dtype)));
      },
      py::arg("dtype"), "Rounds once, to nearest even. Casts to fp8 saturate and keep NaN.");
  def_both(
      m, var, "copy", [](py::handle x) { return to_var(copy(to_expr("copy", x))); },
      "The same values in memory of their own.");
  def_both(
      m, var, "detach", [](py::handle x) { return to_var(detach(to_expr("detach", x))); },
      "The same values, through which no gradient flows.");
  var.def(
      "to_device",
      [](const Var& x, py::handle device) {
        return to_var(to_device(x.expr(), to_device_name("to_device", device)));
      },
      py::arg("device"));
}

}  // namespace vj
