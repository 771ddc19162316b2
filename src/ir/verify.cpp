#include "ir/verify.h"

#include <algorithm>

#include "ir/print.h"

namespace vj {
namespace {

// What is missing, or null.
using Expectation = const char*;

// `known` values are defined by then.
Expectation check_address(const Kernel& kernel, const Address& address, int known) {
  if (address.steps.size() != kernel.axes.size()) return "a step for each axis";
  for (const Indirection& term : address.indirections) {
    if (term.value < 0 || term.value >= known) return "an index that is already defined";
    const Value& index = kernel.values[term.value];
    if ((index.code != Opcode::Clamp && index.code != Opcode::Quotient &&
         index.code != Opcode::Remainder && index.code != Opcode::BorderIndex) ||
        index.extent != term.extent)
      return "an index that is known to be within its extent";
  }
  return nullptr;
}

bool has_its_operands(const Value& value) {
  const auto inputs = std::ssize(value.inputs) - std::ssize(value.address.indirections);
  const bool has_op = value.op != nullptr, has_node = value.node >= 0;
  switch (value.code) {
    case Opcode::Load:
      return has_node && value.alignment > 0 && (inputs == 0 || value.extent > 0);
    case Opcode::Constant:
    case Opcode::CallResult:
    case Opcode::Product:
      return inputs == 0 && has_node;
    case Opcode::Position:
    case Opcode::Within:
    case Opcode::BorderIndex:
      return inputs == 0;
    case Opcode::Select:
      return inputs > 2;
    case Opcode::Quotient:
      return inputs == 1 && value.divisor > 0;
    case Opcode::Remainder:
      return inputs == 2;
    case Opcode::ScatterIndex:
    case Opcode::Clamp:
    case Opcode::Field:
      return inputs == 1;
    case Opcode::Apply:
      return has_op && !value.op->formula.empty();
    case Opcode::Combine:
      return has_op && inputs >= 1 && inputs <= 3;
    case Opcode::Check:
      return has_op && inputs == 2 && has_node;
    case Opcode::Tuple:
      return value.state_bytes() > 0 && inputs > 0;
    case Opcode::Reduce:
    case Opcode::Scan:
    case Opcode::CrossRowReduce:
      return has_op && inputs == 1;
  }
  return false;
}

Expectation check_value(const Kernel& kernel, int v) {
  const Value& value = kernel.values[v];
  if (!has_its_operands(value)) return "the operands of its opcode";
  const bool takes_state =
      value.code == Opcode::Field || (value.reduces_or_scans() && value.state_bytes() > 0);
  for (const int input : value.inputs) {
    if (input < 0 || input >= v) return "inputs that are already defined";
    if (kernel.values[input].code == Opcode::CrossRowReduce)
      return "a total across rows only to be stored";
    if ((kernel.values[input].state_bytes() > 0) != takes_state)
      return "a state where one is taken, and nowhere else";
  }
  const auto is_condition = [&](int input) { return kernel.values[input].code == Opcode::Within; };
  if ((value.code == Opcode::Load || value.code == Opcode::Select) &&
      !std::ranges::all_of(value.conditions(), is_condition))
    return "conditions that are bounds on addresses";
  const AxisSet row = row_axes(kernel.axes);
  if (value.reduces_or_scans() && (row & ~value.kept_axes) == 0) return "an axis to run along";
  if (value.reduces_or_scans() && value.kept_axes != 0 && kernel.residence != Residence::Thread &&
      (kernel.residence != Residence::Plane || value.code == Opcode::Scan))
    return "a cell, or for a reduction a plane, to run along a part of the row";
  if (value.code == Opcode::CrossRowReduce && kernel.residence != Residence::Block)
    return "rows in one block, to reduce across them";
  const auto opposes = [&](const Value& other) {
    return other.code == Opcode::Scan && other.reverse != value.reverse;
  };
  if (value.code == Opcode::Scan && kernel.residence == Residence::Any &&
      std::ranges::any_of(kernel.values, opposes))
    return "rows on chip, to scan in both directions";
  return value.addressed() ? check_address(kernel, value.address, v) : nullptr;
}

Expectation check_store(const Kernel& kernel, const Store& store) {
  const auto known = static_cast<int>(kernel.values.size());
  if (store.value < 0 || store.value >= known || store.index >= known) return "defined values";
  const Value& value = kernel.values[store.value];
  if (value.state_bytes() > 0 || value.dtype != store.dtype) return "a value of the array's dtype";
  const bool has_index =
      store.index >= 0 && kernel.values[store.index].code == Opcode::ScatterIndex;
  if (has_index != (store.monoid != nullptr)) return "a scatter to have an index and a monoid";
  if (const Expectation expected = check_address(kernel, store.address, known)) return expected;
  return has_index || store.address.indirections.empty() ? nullptr : "an affine address";
}

void reject(Expectation expected, const std::string& where, const Kernel& kernel) {
  ensure(false, strf("{}, at `{}` in the kernel\n{}", expected, where, print(kernel)));
}

}  // namespace

void verify(const Kernel& kernel) {
  ensure(!kernel.axes.empty(), "a kernel to have an axis");
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    if (const Expectation expected = check_value(kernel, v))
      reject(expected, print_value(kernel, v), kernel);
  }
  for (const Store& store : kernel.stores) {
    if (const Expectation expected = check_store(kernel, store))
      reject(expected, print_store(store), kernel);
  }
}

}  // namespace vj
