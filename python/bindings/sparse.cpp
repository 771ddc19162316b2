// The ops on sparse matrices, which varjit/sparse wraps in classes.
#include "ops/sparse/sparse.h"

#include "bindings/bindings.h"
#include "ops/support.h"

namespace vj {
namespace {

Pattern::Format format_of(bool compressed) {
  return compressed ? Pattern::Format::Compressed : Pattern::Format::Coordinates;
}

py::tuple from_parts(SparseParts parts) {
  return py::make_tuple(to_var(std::move(parts.data)), to_var(std::move(parts.first)),
                        to_var(std::move(parts.second)));
}

template <auto Function, class... Vars>
Var on_pattern(const Pattern& pattern, const Vars&... arrays) {
  return to_var(Function(pattern, arrays.expr()...));
}

template <auto Function>
py::tuple converted(const Pattern& pattern, const Var& data) {
  return from_parts(Function(pattern, data.expr()));
}

// `data`, which raises a ValueError when it is read unless it is zero at the `places` of a mask.
Var zero_at(const Var& data, const Var& places, const std::string& complaint) {
  const Expr ok = unary("logical_not", places.expr() & cast(data.expr(), DType::Bool));
  const Expr found = checked(iota(data->size(), data->device), ok, {ErrorKind::Value, complaint});
  return to_var(where(less(found, 0), false, data.expr()));
}

}  // namespace

void bind_sparse(py::module_& m) {
  py::class_<Pattern>(m, "_Pattern")
      .def(py::init([](std::string_view op, bool compressed, const Var& first, const Var& second,
                       py::handle shape, bool transposed) {
        return Pattern(op, format_of(compressed), first.expr(), second.expr(),
                       to_dims(op, "shape", shape), transposed);
      }))
      .def_property_readonly("shape", [](const Pattern& self) { return from_dims(self.shape()); })
      .def("transpose", &Pattern::transpose)
      .def("matmul", on_pattern<sparse_matmul, Var, Var>)
      .def("rmatmul", on_pattern<sparse_rmatmul, Var, Var>)
      .def("sample", on_pattern<sampled_matmul, Var, Var>)
      .def("masked", on_pattern<masked, Var>)
      .def("row_sums", on_pattern<row_sums, Var>)
      .def("row_softmax", on_pattern<row_softmax, Var>)
      .def("to_dense", on_pattern<to_dense, Var>)
      .def("to_coordinates", converted<to_coordinates>)
      .def("to_compressed_rows", converted<to_compressed_rows>)
      .def("scale", [](const Pattern& self, std::string_view op, py::handle data, py::handle by) {
        return to_var(scale_entries(op, self, to_self(data).expr(), to_operand(op, by, data)));
      });
  m.def("_from_dense", [](const Var& x, bool compressed, py::handle nnz, py::handle index_dtype) {
    std::optional<int64_t> entries;
    if (!nnz.is_none()) entries = to_integer("fromdense", "nnz", nnz);
    return from_parts(from_dense(x.expr(), format_of(compressed), entries,
                                 to_dtype("fromdense", index_dtype, DType::Int32)));
  });
  m.def("_zero_at", zero_at);
  m.def("_index_part", [](const Var& x) { return to_var(as_index_part(x.expr())); });
  m.def("_unshared",
        [](const Var& x) { return to_var(is_shared(x.expr()) ? snapshot(x.expr()) : x.expr()); });
}

}  // namespace vj
