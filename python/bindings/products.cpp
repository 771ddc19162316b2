// Matrix products and convolution.
#include "ops/products/products.h"

#include <pybind11/stl.h>

#include "bindings/bindings.h"

namespace vj {
namespace {

using namespace py::literals;

Var product(py::handle a, py::handle b) {
  return to_var(matmul(to_expr("matmul", a, b), to_expr("matmul", b, a)));
}

void bind_matmul(py::module_& m, VarClass& var) {
  def_both(
      m, var, "matmul",
      [](py::handle a, py::handle b, py::handle dtype) {
        const OpName op = "matmul";
        if (dtype.is_none()) return product(a, b);
        return to_var(matmul(to_expr(op, a, b), to_expr(op, b, a), to_dtype(op, dtype)));
      },
      "y"_a, py::kw_only(), "dtype"_a = py::none(),
      "The matrix product, with NumPy's rules for vectors and batches.\n\n"
      "With `dtype`, the sums are taken in that or the operands' dtype, whichever is wider, and\n"
      "rounded once to it. So float32 gives the unrounded sums of 16-bit floats.");
  for (const bool reflected : {false, true}) {
    var.def(reflected ? "__rmatmul__" : "__matmul__",
            [reflected](py::handle self, py::handle other) {
              if (!is_operand(other)) return not_implemented();
              return py::cast(reflected ? product(other, self) : product(self, other));
            });
  }
  var.def("__imatmul__", [](const py::object& self, py::handle other) {
    Var& x = to_self(self);
    const Expr result = matmul(x.expr(), to_expr("matmul", other, self));
    if (result->shape != x->shape)
      fail(ErrorKind::Value, "matmul: cannot put values of shape {} in the place of {}",
           to_string(result->shape), to_string(x->shape));
    update(x, conform("matmul", result, *x.expr(), x->shape));
    return self;
  });
}

// Of the input, or if it `transposes` of the output's gradient. Each array has its channels second,
// and `sizes` are those of the result's images.
Var convolved(const Var& x, const Var& weight, py::handle sizes,
              const std::vector<std::array<int64_t, 5>>& slides, int64_t groups, bool transposes,
              bool widens) {
  ConvolutionAttributes attributes{
      transposes ? Convolution::kInput : Convolution::kOutput, groups, {}, widens};
  for (const auto& [size, stride, dilation, before, after] : slides)
    attributes.slides.push_back({stride, dilation, before});
  const Shape shape = concatenated({{x->shape[0]},
                                    to_shape("convolution", sizes),
                                    {transposes ? groups * weight->shape[1] : weight->shape[0]}});
  const Expr images = move_axis(x.expr(), 1, -1), filters = move_axis(weight.expr(), 1, -1);
  const Expr y =
      convolution(attributes, shape, transposes ? filters : images, transposes ? images : filters);
  return to_var(move_axis(y, -1, 1));
}

}  // namespace

// The callers of the private ones check the arguments.
void bind_products(py::module_& m, VarClass& var) {
  bind_matmul(m, var);
  m.def("_unscaled_matmul", [](const Var& a, const Var& b, py::handle dtype) {
    return to_var(matmul(a.expr(), b.expr(), to_dtype("matmul", dtype), SeedRange::Unscaled));
  });
  m.def("_terms", [](const Var& x, const Var& y) { return to_var(terms_of(x.expr(), y.expr())); });
  m.def("_zero_unless",
        [](const Var& x, const Var& kept) { return to_var(zero_unless(x.expr(), kept.expr())); });
  m.def("_has_own_products", [](const Var& x) { return has_own_products(x.expr()); });
  m.def("_grouped_rows", [](const Var& x, const Var& w, const Var& ends) {
    return to_var(grouped_rows(x.expr(), w.expr(), ends.expr()));
  });
  m.def("_grouped_sums", [](const Var& x, const Var& y, const Var& ends) {
    return to_var(grouped_sums(x.expr(), y.expr(), ends.expr()));
  });
  m.def("_fp8_product", [](const Var& a, const Var& b, py::handle scales, py::handle dtype) {
    return to_var(fp8_product(a.expr(), b.expr(), to_exprs("scaled_matmul", scales),
                              to_dtype("scaled_matmul", dtype)));
  });
  m.def("_convolution", convolved);
}

}  // namespace vj
