// Python's operators, as slots of the Var type that the interpreter calls directly. Each finds the
// row of the elementwise table that names it.
#include "bindings/bindings.h"
#include "bindings/errors.h"

namespace vj {
namespace {

struct Operator {
  std::string_view python;
  int slot, in_place_slot;  // the second is 0 for a unary operator
};

constexpr std::array<Operator, 16> kOperators{{
    {"add", Py_nb_add, Py_nb_inplace_add},
    {"sub", Py_nb_subtract, Py_nb_inplace_subtract},
    {"mul", Py_nb_multiply, Py_nb_inplace_multiply},
    {"truediv", Py_nb_true_divide, Py_nb_inplace_true_divide},
    {"floordiv", Py_nb_floor_divide, Py_nb_inplace_floor_divide},
    {"mod", Py_nb_remainder, Py_nb_inplace_remainder},
    {"pow", Py_nb_power, Py_nb_inplace_power},
    {"and", Py_nb_and, Py_nb_inplace_and},
    {"or", Py_nb_or, Py_nb_inplace_or},
    {"xor", Py_nb_xor, Py_nb_inplace_xor},
    {"lshift", Py_nb_lshift, Py_nb_inplace_lshift},
    {"rshift", Py_nb_rshift, Py_nb_inplace_rshift},
    {"neg", Py_nb_negative, 0},
    {"pos", Py_nb_positive, 0},
    {"abs", Py_nb_absolute, 0},
    {"invert", Py_nb_invert, 0},
}};

// In the order of Py_LT to Py_GE.
constexpr std::array<std::string_view, 6> kComparisons{"lt", "le", "eq", "ne", "gt", "ge"};

std::array<const ElementwiseOp*, kOperators.size()> operator_rows;
std::array<const ElementwiseOp*, kComparisons.size()> comparison_rows;

const ElementwiseOp* row_named(std::string_view python) {
  const auto rows = elementwise_ops();
  const auto row = std::ranges::find(rows, python, &ElementwiseOp::python);
  ensure(row != rows.end(), "a row of the elementwise table for each operator");
  return &*row;
}

PyObject* operate(const ElementwiseOp& op, py::handle x) {
  return guarded([&] { return to_python(to_var(apply(op, to_self(x).expr()))); });
}

PyObject* operate(const ElementwiseOp& op, py::handle x, py::handle y) {
  return guarded([&] {
    if (!is_operand(x) || !is_operand(y)) return not_implemented();
    return to_python(to_var(combine(op, x, y)));
  });
}

PyObject* operate_in_place(const ElementwiseOp& op, py::handle self, py::handle other) {
  return guarded([&] {
    if (!is_operand(other)) return not_implemented();
    Var& x = to_self(self);
    const Expr result = combine(op, self, other);
    update(x, conform(op.name, result, *x.expr(), x->shape));
    return borrowed(self);
  });
}

using Binary = PyObject* (*)(const ElementwiseOp&, py::handle, py::handle);

template <size_t I, Binary f>
void* binary_slot() {
  if constexpr (kOperators[I].slot == Py_nb_power) {
    return reinterpret_cast<void*>(+[](PyObject* x, PyObject* y, PyObject* modulus) {
      return modulus == Py_None ? f(*operator_rows[I], x, y) : not_implemented().release().ptr();
    });
  } else {
    return reinterpret_cast<void*>(
        +[](PyObject* x, PyObject* y) { return f(*operator_rows[I], x, y); });
  }
}

// A slot is given no closure, so each operator has functions of its own.
template <size_t I = 0>
void add_slots(std::vector<PyType_Slot>& slots) {
  constexpr Operator kOperator = kOperators[I];
  operator_rows[I] = row_named(kOperator.python);
  if constexpr (kOperator.in_place_slot == 0) {
    const unaryfunc f = [](PyObject* x) { return operate(*operator_rows[I], x); };
    slots.push_back({kOperator.slot, reinterpret_cast<void*>(f)});
  } else {
    slots.push_back({kOperator.slot, binary_slot<I, operate>()});
    slots.push_back({kOperator.in_place_slot, binary_slot<I, operate_in_place>()});
  }
  if constexpr (I + 1 < kOperators.size()) add_slots<I + 1>(slots);
}

}  // namespace

std::vector<PyType_Slot> operator_slots() {
  std::ranges::transform(kComparisons, comparison_rows.begin(), row_named);
  const richcmpfunc compare = [](PyObject* x, PyObject* y, int which) {
    return operate(*comparison_rows[which], x, y);
  };
  std::vector<PyType_Slot> slots{{Py_tp_richcompare, reinterpret_cast<void*>(compare)}};
  add_slots(slots);
  return slots;
}

}  // namespace vj
