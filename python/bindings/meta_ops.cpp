// reindex, reindex_reduce and associative_scan.
#include "bindings/bindings.h"
#include "ops/reindex/reindex.h"

namespace vj {
namespace {

using namespace py::literals;

// What is not ASCII is left for the parser to point at.
std::string to_ascii(OpName op, std::string_view name, py::handle text) {
  if (!py::isinstance<py::str>(text)) wrong_type(op, name, "a str", text);
  return text.attr("encode")("ascii", "backslashreplace").cast<std::string>();
}

IndexTexts to_texts(OpName op, py::handle x, py::handle indexes, py::handle conditions,
                    py::handle extras) {
  IndexTexts texts;
  for (const py::handle text : to_items(op, "indexes", indexes))
    texts.indexes.push_back(to_ascii(op, "each of indexes", text));
  for (const py::handle text : to_items(op, "overflow_conditions", conditions))
    texts.overflow_conditions.push_back(to_ascii(op, "each of overflow_conditions", text));
  for (const py::handle extra : to_items(op, "extras", extras))
    texts.extras.push_back(to_expr(op, extra, x));
  return texts;
}

Var reindexed(py::handle x, py::handle shape, py::handle indexes, py::handle overflow_value,
              py::handle conditions, py::handle extras) {
  const OpName op = "reindex";
  const Expr array = to_expr(op, x);
  const Operand fill = to_operand(op, overflow_value);
  if (fill.array) wrong_type(op, "overflow_value", "a number", overflow_value);
  if (is_complex(fill.scalar) && !is_complex(array->dtype))
    fail(ErrorKind::Type, "{}: overflow_value must be real for {}", op, name_of(array->dtype));
  // As in an assignment, a number is not truncated to fit.
  if (!is_inexact(array->dtype)) conform("reindex: overflow_value", fill, *array, {});
  return to_var(reindex(array, to_dims(op, "shape", shape),
                        to_texts(op, x, indexes, conditions, extras), fill));
}

Var reindex_reduced(py::handle x, py::handle how, py::handle shape, py::handle indexes,
                    py::handle conditions, py::handle extras) {
  const OpName op = "reindex_reduce";
  return to_var(reindex_reduce(to_expr(op, x), to_ascii(op, "op", how), to_dims(op, "shape", shape),
                               to_texts(op, x, indexes, conditions, extras)));
}

// `combine` takes two lists of Vars, and returns one of the same length.
py::list scanned(const py::function& combine, py::handle xs, py::handle axis, py::handle reverse) {
  const OpName op = "associative_scan";
  const auto join = [&](const Exprs& left, const Exprs& right) {
    const py::list earlier = to_vars(left);
    const py::tuple given = combine(earlier, to_vars(right));
    ensure(given.size() == left.size(), "a result for each array");
    Exprs results;
    for (const Expr& like : left) {
      const Operand result = to_operand(op, given[results.size()], earlier[0]);
      results.push_back(
          result.array ? result.array
                       : cast(op, result, result_type(like->dtype, result.scalar), like->device));
    }
    return results;
  };
  return to_vars(associative_scan(join, to_exprs(op, xs), to_integer(op, "axis", axis),
                                  to_flag(op, "reverse", reverse)));
}

}  // namespace

void bind_meta_ops(py::module_& m, VarClass& var) {
  def_both(m, var, "reindex", reindexed, "shape"_a, "indexes"_a, "overflow_value"_a = 0,
           "overflow_conditions"_a = py::tuple(), "extras"_a = py::tuple(),
           "out[i0, i1, ...] = x[indexes], for an `out` of `shape` and an expression such as\n"
           "'i1 + i3' or '@e0(i0)' for each axis of x. Where one is out of range, or a condition\n"
           "holds, the element is `overflow_value`.");
  def_both(
      m, var, "reindex_reduce", reindex_reduced, "op"_a, "shape"_a, "indexes"_a,
      "overflow_conditions"_a = py::tuple(), "extras"_a = py::tuple(),
      "Combines each x[i0, i1, ...] into out[indexes], for an `out` of `shape`. `op` is 'add',\n"
      "'multiply', 'maximum' or 'minimum'. An element is dropped where an index is out of\n"
      "range, or a condition holds.");
  m.def("_associative_scan", scanned);
}

}  // namespace vj
