#include "ir/print.h"

namespace vj {
namespace {

// As in "512*i0 - i1 + 4*v2 + 7".
std::string print_address(const Address& address) {
  std::string text;
  const auto add = [&](int64_t factor, const std::string& name) {
    if (factor == 0) return;
    text += text.empty() ? (factor < 0 ? "-" : "") : (factor < 0 ? " - " : " + ");
    const int64_t size = std::abs(factor);
    text += name.empty() ? std::to_string(size) : size == 1 ? name : strf("{}*{}", size, name);
  };
  for (size_t a = 0; a < address.steps.size(); ++a) add(address.steps[a], strf("i{}", a));
  for (const Indirection& term : address.indirections) add(term.step, strf("v{}", term.value));
  add(address.offset, "");
  return text.empty() ? "0" : text;
}

// The axes that a value reduces or scans.
AxisSet axes_along(const Kernel& kernel, const Value& value) {
  const AxisSet row = row_axes(kernel.axes);
  if (value.code == Opcode::CrossRowReduce) return every_axis(kernel.axes) & ~row;
  if (value.code == Opcode::Reduce && kernel.joins_rows) return every_axis(kernel.axes);
  if (value.code == Opcode::Scan && value.field == kScansColumns)
    return axis_bit(std::countr_zero(row) - 1);
  return value.reduces_or_scans() ? row & ~value.kept_axes : 0;
}

std::string print_axis(const Kernel& kernel, size_t axis) {
  bool reduced = false, scanned = false;
  for (const Value& value : kernel.values) {
    if ((axes_along(kernel, value) & axis_bit(axis)) != 0)
      (value.code == Opcode::Scan ? scanned : reduced) = true;
  }
  const std::string_view role =
      reduced ? (scanned ? "reduced, scanned" : "reduced") : (scanned ? "scanned" : "parallel");
  return strf("i{} < {} ({})", axis, kernel.axes[axis].size, role);
}

std::string print_definition(const Kernel& kernel, const Value& value) {
  std::vector<size_t> along;
  for (size_t a = 0; a < kernel.axes.size(); ++a) {
    if ((axes_along(kernel, value) & axis_bit(a)) != 0) along.push_back(a);
  }
  const std::string inputs = list_numbers(value.inputs, "v"), axes = list_numbers(along, "i");
  const std::string first = value.inputs.empty() ? "" : strf("v{}", value.inputs[0]);
  std::string call = strf("{}({})", value.op ? value.op->name : "", inputs);
  const auto conditions = [&] {
    return value.conditions().empty() ? "" : " if " + list_numbers(value.conditions(), "v");
  };
  switch (value.code) {
    case Opcode::Load:
      return strf("load %{}[{}]{}", value.node, print_address(value.address), conditions());
    case Opcode::Within:
      return strf("0 <= {} < {}", print_address(value.address), value.extent);
    case Opcode::Select:
      return strf("{}{} else v{}", first, conditions(), value.inputs[1]);
    case Opcode::Constant:
      return strf("scalar %{}", value.node);
    case Opcode::CallResult:
      return strf("result of %{}", value.node);
    case Opcode::Product:
      return strf("product %{}[{}]", value.node, print_address(value.address));
    case Opcode::Position:
      return print_address(value.address);
    case Opcode::ScatterIndex:
      return strf("{} ? {} : -1", first, print_address(value.address));
    case Opcode::Quotient:
      return strf("{} / {}", first, value.divisor);
    case Opcode::Remainder:
      return strf("{} % {}", first, value.extent);
    case Opcode::Clamp:
      return strf("clamp({}, 0, {})", first, value.extent - 1);
    case Opcode::BorderIndex:
      return strf("{}({}, {})", name_of(value.border), print_address(value.address), value.extent);
    case Opcode::Tuple:
      return strf("tuple({})", inputs);
    case Opcode::Field:
      return value.field < 0 ? first + ".value" : strf("{}.{}", first, value.field);
    case Opcode::Reduce:
    case Opcode::CrossRowReduce:
      return strf("reduce {} along {}", call, axes);
    case Opcode::Scan:
      return strf("scan {} along {}{}{}", call, axes, value.reverse ? " reverse" : "",
                  value.exclusive ? " exclusive" : "");
    case Opcode::Combine:
      if (value.inputs.size() < 3) break;
      return strf("{}({}, v{} * v{})", value.op->name, first, value.inputs[1], value.inputs[2]);
    case Opcode::Apply:
    case Opcode::Check:
      break;
  }
  return call;
}

}  // namespace

std::string print_value(const Kernel& kernel, int v) {
  const Value& value = kernel.values[v];
  const std::string_view type = value.state_bytes() > 0 ? "state"
                                : value.is_index()      ? "index"
                                                        : name_of(value.dtype);
  return strf("v{} = {} : {}", v, print_definition(kernel, value), type);
}

std::string print_store(const Store& store) {
  return store.monoid != nullptr
             ? strf("{} %{}[v{}] = v{}", store.monoid->name, store.node, store.index, store.value)
             : strf("store %{}[{}] = v{}", store.node, print_address(store.address), store.value);
}

std::string print(const Kernel& kernel) {
  std::vector<std::string> axes;
  axes.reserve(kernel.axes.size());
  for (size_t a = 0; a < kernel.axes.size(); ++a) axes.push_back(print_axis(kernel, a));
  std::string text = strf("for {}:\n", join(axes, ", "));
  for (int v = 0; v < std::ssize(kernel.values); ++v) text += "  " + print_value(kernel, v) + '\n';
  for (const Store& store : kernel.stores) text += "  " + print_store(store) + '\n';
  return text;
}

std::string print(const Kernel& kernel, const Stream& stream) {
  Kernel totals = kernel;
  std::erase_if(totals.stores, [&](const Store& store) {
    return store.monoid != nullptr || stream.sink(store.node)->is_prefixes();
  });
  std::string text = print(totals);
  for (const Store& store : kernel.stores) {
    const Stream::Sink& sink = *stream.sink(store.node);
    if (sink.is_mix())
      text += strf("  store %{} = mix(v{}, %{})\n", store.node, store.value, sink.panel);
    if (sink.is_prefixes() && sink.is_stored)
      text += strf("  store %{} = prefixes(v{})\n", store.node, store.value);
  }
  return text;
}

}  // namespace vj
