// Reading and updating elements by their indices: x[key], gathers, scatters and segments.
#include "bindings/bindings.h"
#include "bindings/selection.h"

namespace vj {
namespace {

using namespace py::literals;

Var get_item(py::handle self, py::handle key) {
  const Expr x = to_self(self).expr();
  const Selection selection("getitem", self, x->shape, key);
  const Expr view = selection.view_of(x);
  return to_var(selection.indexes.empty() ? view
                                          : checked_gather(view, selection.gather_indices()));
}

// Null unless one mask selects, and each element that it selects gets the same. The mask then need
// not be read.
Expr fill_masked(const Selection& selection, const Expr& view, const Operand& value) {
  if (!selection.is_one_mask()) return {};
  const auto& [mask, on_host, axis, source_axis] = selection.indexes.front();
  Shape shape = view->shape;
  shape.erase(shape.begin() + axis);
  shape.insert(shape.begin() + selection.place, 1);
  const int64_t from_end = std::ssize(shape) - selection.place;
  if (value.array && std::ssize(value.array->shape) >= from_end &&
      value.array->shape.end()[-from_end] != 1)
    return {};
  const Expr filler = move_axis(conform(selection.op, value, *view, shape), selection.place, axis);
  return where(lay_along(mask, static_cast<int>(axis), shape.size()), filler, view);
}

Expr updated_view(const Selection& selection, const Expr& view, const Operand& value) {
  if (selection.indexes.empty()) return conform(selection.op, value, *view, view->shape);
  if (Expr filled = fill_masked(selection, view, value)) return filled;
  GatherIndices at = selection.gather_indices();
  selection.check_host_indexes();
  at.distinct |= !value.array;  // a number may as well be written twice
  return scatter(Combine::Set, view, at, conform(selection.op, value, *view, at.shape));
}

void set_item(py::handle self, py::handle key, py::handle value) {
  Var& var = to_self(self);
  const Selection selection("setitem", self, var->shape, key);
  const Operand given = to_assigned("setitem", value, self);
  const Expr x = var.expr();  // only now, since converting runs Python, which may rebind `var`
  const Expr view = selection.view_of(x), part = updated_view(selection, view, given);
  if (view.get() == x.get() && !selection.indexes.empty()) return update(var, part);
  Shape counts;
  for (const Range& range : selection.ranges) counts.push_back(range.count);
  update(var, with_slice(x, selection.ranges, reshape(part, counts)));
}

template <class Take>
auto taker(OpName op, Take take) {
  return [=](py::handle x, py::handle indices, py::handle axis) {
    const Expr given = to_expr(op, x, indices), index = to_expr(op, indices, x);
    const auto [array, along] = with_axis_or_flat(op, given, axis);
    return to_var(take(array, index, along));
  };
}

void bind_scatters(py::module_& m, VarClass& var) {
  const auto bind = [&](const char* op, Combine how, std::string_view what,
                        std::string_view remark) {
    const auto f = [=](py::handle x, py::handle indices, py::handle updates, py::handle axis) {
      const Expr array = to_expr(op, x, as_var(updates) != nullptr ? updates : indices);
      const py::object beside = to_python(Var(identity(array)));
      const GatherIndices at =
          indices_to_update(op, array, to_expr(op, indices, beside), to_integer(op, "axis", axis));
      return to_var(
          scatter(how, array, at, conform(op, to_assigned(op, updates, beside), *array, at.shape)));
    };
    const std::string doc = strf(
        "x, with each update {} the element that take_along_axis(x, indices, axis) would read.\n"
        "A vector of indices picks whole slices, as for take. {}",
        what, remark);
    def_both(m, var, op, f, "indices"_a, "updates"_a, "axis"_a = 0, doc.c_str());
  };
  bind("scatter", Combine::Set, "in the place of", "Of several for one element, the last stays.");
  bind("scatter_add", Combine::Add, "added to",
       "On a GPU, floats are added by atomic operations,\nso the rounding may differ between runs, "
       "as that of segment_sum does not.");
  bind("scatter_max", Combine::Max, "raising", "NaN wins, and ties share the gradient.");
  bind("scatter_min", Combine::Min, "lowering", "NaN wins, and ties share the gradient.");
}

void bind_segments(py::module_& m) {
  const auto bind = [&](const char* op, Expr (*reduce)(const Expr&, const Expr&, int64_t),
                        std::string_view what) {
    const auto f = [=](py::handle data, py::handle ids, py::handle count) {
      const Expr rows = to_expr(op, data, ids), keys = to_expr(op, ids, data);
      if (!count.is_none())
        return to_var(reduce(rows, keys, to_integer(op, "num_segments", count)));
      if (keys->size() == 0 || !is_integer(keys->dtype)) return to_var(reduce(rows, keys, 0));
      const int64_t last = to_integer(op, "the greatest id", to_python(to_var(max(keys, {}))));
      return to_var(reduce(rows, keys, std::clamp<int64_t>(last, -1, kMaxElements) + 1));
    };
    const std::string doc = strf(
        "{}\nThe ids need not be sorted. Without num_segments they are read, to find the greatest.",
        what);
    m.def(op, f, "data"_a, "segment_ids"_a, "num_segments"_a = py::none(), doc.c_str());
  };
  bind("segment_sum", segment_sum,
       "For each id, the sum of the rows of data that have it, always added in the same order.");
  bind("segment_max", segment_max,
       "For each id, the maximum of the rows of data that have it, or the dtype's lowest value.");
  bind("segment_min", segment_min,
       "For each id, the minimum of the rows of data that have it, or the dtype's highest value.");
  bind("segment_softmax", segment_softmax, "The softmax of data over the rows that share an id.");
}

}  // namespace

void bind_indexing(py::module_& m, VarClass& var) {
  var.def("__getitem__", get_item)
      .def("__setitem__", set_item)
      .def("__iter__", [](py::handle self) {
        const py::module_ builtins = py::module_::import("builtins");
        return builtins.attr("map")(self.attr("__getitem__"),
                                    builtins.attr("range")(py::len(self)));
      });
  def_both(
      m, var, "take", taker("take", take), "indices"_a, "axis"_a = py::none(),
      "Selects along an axis. An index out of range raises IndexError when the result is read.");
  def_both(m, var, "take_along_axis", taker("take_along_axis", take_along_axis), "indices"_a,
           "axis"_a = -1,
           "Selects along an axis, with other indices for each position on the other axes.");
  m.def("_flat_nonzero",
        [](OpName op, py::handle x) { return to_var(flat_nonzero(op, to_expr(op, x))); });
  m.def("_checked_index", [](OpName op, py::handle indices, py::handle x, int64_t axis) {
    const Shape shape = to_self(x)->shape;
    const int along = normalize_axis(op, axis, shape.size());
    return to_var(
        cast(checked_index(op, to_expr(op, indices), shape, along, /*wrap=*/false), DType::Int64));
  });
  bind_scatters(m, var);
  bind_segments(m);
}

}  // namespace vj
