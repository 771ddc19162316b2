// A function and a method for each row of the elementwise table.
#include <cmath>
#include <limits>

#include "bindings/bindings.h"
#include "ops/support.h"

namespace vj {
namespace {

Var clip(py::handle x, py::handle low, py::handle high) {
  const py::object beside =
      needs_no_leader(x, low, high) ? py::object() : leader_of(py::make_tuple(x, low, high));
  const Expr given = to_expr("clip", x, beside);
  refuse_complex("clip", given->dtype);
  Expr y = given;
  for (const auto& [bound, is_low] : {std::pair(low, true), std::pair(high, false)}) {
    if (bound.is_none()) continue;
    const Operand limit = to_operand("clip", bound, beside);
    const bool beyond = !limit.array && !holds(result_type(y->dtype, limit.scalar), limit.scalar) &&
                        (to_double(limit.scalar) < 0) == is_low;
    if (!beyond) y = binary(is_low ? "maximum" : "minimum", y, limit);
  }
  return to_var(kind_of(y->dtype) == kind_of(given->dtype) ? cast(y, given->dtype) : y);
}

// To a multiple of 10^digits, for the integers that a float64 cannot hold. Saturates, as a cast.
Expr rounded_integers(const Expr& x, double digits) {
  if (digits > std::numeric_limits<uint64_t>::digits10) return full_like(x, int64_t{0});
  uint64_t step = 1;
  for (int i = 0; i < static_cast<int>(digits); ++i) step *= 10;
  const auto number = [&](uint64_t n) { return full({}, n, DType::UInt64, x->device); };
  const Expr is_negative = binary("less", x, int64_t{0});
  const auto with_sign = [&](const Expr& y) { return where(is_negative, number(0) - y, y); };
  const Expr size = with_sign(cast(x, DType::UInt64));
  const Expr rest = binary("remainder", size, number(step));
  const Expr is_odd = binary("floor_divide", size, number(step)) & number(1);
  const Expr rises = binary("greater", rest + is_odd, number(step / 2));
  const Expr most = number(~uint64_t{0} >> (x->dtype == DType::Int64 ? 1U : 0U)) + is_negative;
  const Expr lower = size - rest;
  const Expr upper = lower + binary("minimum", most - lower, number(step));
  return cast(with_sign(where(rises, upper, lower)), x->dtype);
}

Var rounded(py::handle x, py::handle decimals) {
  const Expr given = to_expr("round", x);
  const auto places =
      static_cast<double>(decimals.is_none() ? 0 : to_integer("round", "decimals", decimals));
  if (places == 0 || (places > 0 && !is_inexact(given->dtype))) return to_var(unary("rint", given));
  refuse_fp8("round", given->dtype);
  if (given->dtype == DType::Int64 || given->dtype == DType::UInt64)
    return to_var(rounded_integers(given, -places));
  const Expr wide = cast(given, promote("round", given->dtype, DType::Float64));
  const double scale = std::min(std::pow(10.0, std::abs(places)), 1e308);
  const Expr y =
      places > 0 ? unary("rint", wide * scale) / scale : unary("rint", wide / scale) * scale;
  return to_var(cast(where(unary("isfinite", y), y, wide), given->dtype));
}

py::object converted(py::handle x, py::handle dtype, py::handle copies, py::handle device) {
  const DType wanted = to_dtype("astype", dtype);
  const Expr given = to_expr("astype", x, as_var(x) != nullptr ? py::object() : from_dtype(wanted));
  Expr y = user_cast("astype", given, wanted);
  if (!device.is_none()) y = to_device(y, to_device_name("astype", device));
  if (y.get() == given.get() && as_var(x) != nullptr && !to_flag("astype", "copy", copies))
    return borrowed(x);
  return to_python(to_var(is_shared(y) ? copy(y) : y));
}

py::object choose(py::handle condition, py::handle a, py::handle b) {
  if (a.is_none() && b.is_none()) return py::module_::import("varjit").attr("nonzero")(condition);
  const py::object beside =
      needs_no_leader(condition, a, b) ? py::object() : leader_of(py::make_tuple(a, b, condition));
  return to_python(to_var(where(to_expr("where", condition, beside), to_operand("where", a, beside),
                                to_operand("where", b, beside))));
}

}  // namespace

void bind_elementwise(py::module_& m, VarClass& var) {
  for (const ElementwiseOp& op : elementwise_ops()) {
    if (op.doc == nullptr) continue;
    const std::string name(op.name);
    if (op.arity == 2) {
      const auto f = [&op](py::handle x, py::handle y) { return to_var(combine(op, x, y)); };
      def_both(m, var, name.c_str(), f, py::arg("y"), op.doc);
      continue;
    }
    const auto f = [&op](py::handle x) { return to_var(apply(op, to_expr(op.name, x))); };
    def_both(m, var, name.c_str(), f, op.doc);
    if (name == "real" || name == "imag") var.def_property_readonly(name.c_str(), f, op.doc);
  }
  def_both(m, var, "round", rounded, py::arg("decimals") = 0,
           "The nearest number with so many decimals; of two, the even one.");
  m.def("where", choose, py::arg("condition"), py::arg("x") = py::none(), py::arg("y") = py::none(),
        "x where the condition holds, y elsewhere. With the condition alone, `nonzero`.");
  def_both(m, var, "clip", clip, py::arg("min") = py::none(), py::arg("max") = py::none(),
           "minimum(maximum(x, min), max), in the dtype of x unless a bound is of a higher kind.");
  def_both(m, var, "astype", converted, py::arg("dtype"), py::kw_only(), py::arg("copy") = true,
           py::arg("device") = py::none(),
           "Rounds once, to nearest even. Casts to fp8 saturate and keep NaN.");
  m.def("_bitcast", [](const Var& x, py::handle dtype) {
    return to_var(bitcast(x.expr(), to_dtype("bitcast", dtype)));
  });
  def_both(
      m, var, "copy", [](py::handle x) { return to_var(copy(to_expr("copy", x))); },
      "The same values in memory of their own.");
  def_both(
      m, var, "detach", [](py::handle x) { return to_var(detach(to_expr("detach", x))); },
      "The same values, through which no gradient flows.");
  var.def(
      "to_device",
      [](const Var& x, py::handle device, py::handle stream) {
        if (!stream.is_none())
          fail(ErrorKind::Value, "to_device: stream must be None, as varjit has its own");
        return to_var(to_device(x.expr(), to_device_name("to_device", device)));
      },
      py::arg("device"), py::kw_only(), py::arg("stream") = py::none(),
      "The same values on another device.");
  m.def("_new_handle", [](const Var& x, bool requires_grad) {
    return to_var(to_device(x.expr(), x->device), requires_grad);
  });
}

}  // namespace vj
