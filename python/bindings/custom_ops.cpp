// Kernels that users write, and gradient rules in Python. varjit/_custom checks the arguments.
#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "bindings/python_rule.h"
#include "ops/custom/code.h"

namespace vj {
namespace {

py::list with_rule(const std::string& name, py::handle arguments, py::handle saved,
                   py::handle values, const py::function& rule, py::handle read,
                   bool keeps_numbers) {
  return to_vars(with_gradient({name, PythonRule{rule}, keeps_numbers}, to_exprs(name, arguments),
                               to_exprs(name, saved), to_exprs(name, values),
                               to_exprs(name, read)));
}

// A composite that the package defines. Like one in C++, it lasts as long as the process.
struct PythonComposite : Op {
  std::string own_name;
  py::function rule;
};

// Evaluation takes the value from among the inputs, so their number does not tell this.
struct PythonCompositeAttributes {
  int64_t arguments;

  VJ_ATTRIBUTES(arguments)
};

Exprs python_composite_gradient(const Backward& b) {
  const int64_t count = b.attributes<PythonCompositeAttributes>().arguments;
  const Exprs given = chained({b.seed, b.output}, inputs_between(*b.output, 0, count));
  return to_gradients(static_cast<const PythonComposite*>(b.output->op)->rule(*to_vars(given)));
}

// Gives the function f(compute, *arguments), which is `composite` of ops/support.h. The rule is
// called as rule(seed, output, *arguments), and returns a gradient or None for the first arguments.
py::cpp_function define_composite(py::handle scope, std::string name, py::function rule) {
  auto* op = new PythonComposite{{}, std::move(name), std::move(rule)};
  static_cast<Op&>(*op) = {op->own_name, Kind::Composite, python_composite_gradient};
  const auto apply = [op](const py::function& compute, const py::args& arguments) {
    return to_var(composite(*op, to_exprs(op->name, arguments),
                            PythonCompositeAttributes{static_cast<int64_t>(arguments.size())},
                            [&] { return to_expr(op->name, compute()); }));
  };
  return {apply, py::name(op->own_name.c_str()), py::scope(scope)};
}

py::tuple with_reads(const py::function& f) {
  HostReads read;
  const py::object result = f();
  return py::make_tuple(result,
                        map_to_vector(read.nodes, [](const Expr& x) { return to_python(Var(x)); }));
}

DType exact_dtype(py::handle dtype) {
  const ScopedMode as_given(widen_floats, false);
  return to_dtype("code", dtype);
}

using TextPair = std::pair<std::optional<std::string>, std::string>;

// An input is (a Var or number, its dtype), and an output (its shape, its dtype).
py::list run_code(std::string name, std::string origin, std::vector<std::string> names,
                  TextPair cuda, TextPair cpu, const py::list& inputs, const py::list& outputs,
                  const py::tuple& launch, py::handle where) {
  const OpName op = "code";
  const Device device = to_device_name(op, where);
  std::vector<UserArray> arrays;
  Exprs operands;
  for (const py::handle input : inputs) {
    const Operand given = to_operand(op, input[py::int_(0)]);
    const DType dtype = exact_dtype(input[py::int_(1)]);
    operands.push_back(given.array ? user_cast(op, given.array, dtype)
                                   : cast(op, given, dtype, device));
    arrays.push_back({dtype, operands.back()->shape, !given.array});
  }
  for (const py::handle output : outputs)
    arrays.push_back(
        {exact_dtype(output[py::int_(1)]), to_dims(op, "an output's shape", output[py::int_(0)])});
  const UserLaunch geometry{
      launch[0].is_none() ? Dims{} : to_dims(op, "grid", launch[0]),
      to_dims(op, "block", launch[1]), to_integer(op, "shared_bytes", launch[2]),
      to_integer(op, "cpu_blocks", launch[3]), to_flag(op, "zeroed", launch[4])};
  return to_vars(code({std::move(name),
                       std::move(origin),
                       std::move(names),
                       {std::move(cuda.first), std::move(cuda.second)},
                       {std::move(cpu.first), std::move(cpu.second)}},
                      geometry, arrays, std::move(operands), device));
}

}  // namespace

void bind_custom_ops(py::module_& m) {
  m.def("_with_rule", with_rule);
  m.def("_composite", [scope = py::handle(m)](std::string name, py::function rule) {
    return define_composite(scope, std::move(name), std::move(rule));
  });
  m.def("_with_reads", with_reads);
  m.def("_is_grad_enabled", [] { return grad_enabled; });
  m.def("_code", run_code);
  m.def("_exact_dtype", [](py::handle dtype) { return from_dtype(exact_dtype(dtype)); });
}

}  // namespace vj
