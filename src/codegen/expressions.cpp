#include "codegen/expressions.h"

namespace vj {
namespace {

using Source = Argument::Source;

Address without_offset(Address address) {
  address.offset = 0;
  return address;
}

std::string times(const std::string& factor, const std::string& step) {
  return step == "1" ? factor : strf("{} * {}", factor, step);
}

}  // namespace

std::string Typed::as(DType dtype) const {
  const std::string_view wanted = info(dtype).kernel_type;
  return type == wanted ? text : strf("to<{}>({})", wanted, text);
}

std::string apply_formula(const Op& op, DType dtype, std::optional<DType> computed_in,
                          const std::vector<Typed>& operands) {
  const auto cast = [&](const Typed& x) { return computed_in ? x.as(*computed_in) : x.text; };
  const std::string text = substitute(op.formula, map_to_vector(operands, cast));
  const bool exact = computed_in == dtype && is_float(dtype);
  return exact ? text : strf("to<{}>({})", info(dtype).kernel_type, text);
}

Expressions::Expressions(const Kernel& kernel, std::vector<std::string> subscripts, bool vectors,
                         ArgumentList& arguments, std::span<const Window> interleaved)
    : kernel_(kernel), subscripts_(std::move(subscripts)), vectors_(vectors) {
  for (const Value& value : kernel.values) fields_.push_back(declare(value, arguments));
  std::vector<bool> follows(kernel.stores.size());
  for (const Window& window : interleaved) {
    for (const int s : std::span(window.members).subspan(1)) follows[s] = true;
  }
  for (const Store& store : kernel.stores) {
    const std::string type = strf("{}*", info(store.dtype).kernel_type);
    const int64_t bytes = store.address.offset * size_of(store.dtype);
    outputs_.push_back(follows[outputs_.size()]
                           ? ""
                           : arguments.add(type, "out", {{Source::Buffer, store.node, bytes}}));
  }
  std::array<bool, 2> seen{};  // the first axis of each kind is never divided by
  for (const Axis& axis : kernel.axes) {
    const bool divides =
        std::exchange(seen[axis.in_row ? 1 : 0], true) && (vectors || !axis.in_row);
    sizes_.push_back(divides ? arguments.add_divisor("size", axis.size) : "");
  }
  for (const Value& value : kernel.values) {
    if (value.addressed()) declare(value.address, arguments);
  }
  for (const Store& store : kernel.stores) declare(store.address, arguments);
}

std::vector<std::string> Expressions::declare(const Value& value, ArgumentList& arguments) const {
  const std::string_view type = info(value.dtype).kernel_type;
  switch (value.code) {
    case Opcode::Load: {
      if (value.window >= 0) return {};
      const int64_t bytes = value.address.offset * size_of(value.dtype);
      return {arguments.add(strf("const {}*", type), "in", {{Source::Buffer, value.node, bytes}})};
    }
    case Opcode::Constant:
      return {arguments.add(type, "scalar", {{Source::Constant, value.node}})};
    case Opcode::Position:
      return {arguments.add("Index", "start", {Argument::literal(value.address.offset)})};
    case Opcode::Within:
      return {arguments.add("Index", "start", {Argument::literal(value.address.offset)}),
              arguments.add("Index", "extent", {Argument::literal(value.extent)})};
    case Opcode::Coordinate:
      return {arguments.add_divisor("divisor", value.divisor),
              arguments.add_divisor("extent", value.extent)};
    case Opcode::Clamp:
      return {arguments.add("Index", "extent", {Argument::literal(value.extent)})};
    case Opcode::Check:
      return {arguments.add("FaultRecord*", "fault", {{Source::FaultRecord, value.node}})};
    default:
      return {};
  }
}

// Only a unit step along the last axis is written into the source, so other sizes reuse the kernel.
void Expressions::declare(const Address& address, ArgumentList& arguments) {
  const auto [at, is_new] = steps_.try_emplace(without_offset(address));
  if (!is_new) return;
  const auto field = [&](int64_t step) {
    return arguments.add("Index", "stride", {Argument::literal(step)});
  };
  for (size_t a = 0; a < address.steps.size(); ++a) {
    const int64_t step = address.steps[a];
    const bool literal = step == 0 || (step == 1 && a + 1 == address.steps.size());
    at->second.axes.push_back(literal ? std::to_string(step) : field(step));
  }
  for (const Indirection& term : address.indirections) {
    at->second.indirections.push_back(field(term.step));
  }
}

const Expressions::Steps& Expressions::steps_of(const Address& address) const {
  return steps_.at(without_offset(address));
}

std::vector<std::string> Expressions::coordinates(bool in_row, const std::string& position) const {
  std::vector<std::string> lines;
  for (size_t a = kernel_.axes.size(); a-- > 0;) {
    if (kernel_.axes[a].in_row != in_row) continue;
    lines.push_back(sizes_[a].empty() ? strf("const Index i{} = {};", a, position)
                                      : strf("const Index i{} = pop_coordinate({}, {});", a,
                                             position, sizes_[a]));
  }
  return lines;
}

std::string Expressions::index(const Address& address, bool of_element) const {
  const Steps& steps = steps_of(address);
  std::vector<std::string> terms;
  for (size_t a = 0; a < steps.axes.size(); ++a) {
    if (address.steps[a] != 0) terms.push_back(times(strf("i{}", a), steps.axes[a]));
  }
  if (of_element && vectors_ && address.steps.back() != 0)
    terms.push_back(times("e", steps.axes.back()));
  for (size_t i = 0; i < steps.indirections.size(); ++i) {
    terms.push_back(times(reference(address.indirections[i].value), steps.indirections[i]));
  }
  return terms.empty() ? "0" : join(terms, " + ");
}

std::string Expressions::vector_at(const std::string& pointer, const Address& address,
                                   bool strided) const {
  const std::string first = strf("&{}[{}]", pointer, index(address, false));
  return strided ? strf("{}, {}", first, steps_of(address).axes.back()) : first;
}

std::string Expressions::loaded_vector(int value, bool strided) const {
  return vector_at(input(value), kernel_.values[value].address, strided);
}

std::string Expressions::stored_vector(int store, bool strided) const {
  return vector_at(outputs_[store], kernel_.stores[store].address, strided);
}

std::string Expressions::stored_element(int store) const {
  return strf("{}[{}]", outputs_[store], index(kernel_.stores[store].address, true));
}

std::string Expressions::type(int value) const {
  const Value& described = kernel_.values[value];
  if (described.state_bytes() > 0) return strf("{}::State", described.op->formula);
  return described.is_index() ? "Index" : std::string(info(described.dtype).kernel_type);
}

std::string Expressions::reference(int value) const {
  if (kernel_.values[value].code == Opcode::Constant) return fields_[value][0];
  return strf("v{}{}", value, subscripts_[value]);
}

std::string Expressions::remark(int value) const {
  const Value& described = kernel_.values[value];
  const bool named = described.code == Opcode::Apply || described.code == Opcode::Check;
  return named ? strf("  // {}", described.op->name) : "";
}

std::string Expressions::formula(const Value& value) const {
  std::vector<Typed> operands;
  for (const int input : value.inputs) {
    const Typed operand = typed(input);
    const DType own = kernel_.values[input].dtype;
    // With no dtype to compute in, the formula takes each input in its own, and never as an Index.
    operands.push_back(value.computed_in ? operand : Typed{"", operand.as(own)});
  }
  return apply_formula(*value.op, value.dtype, value.computed_in, operands);
}

std::string Expressions::all_hold(const Value& value) const {
  return join(map_to_vector(value.conditions(), [&](int v) { return reference(v); }), " & ");
}

std::string Expressions::holds_in_vector(int condition, int width) const {
  const Address& address = kernel_.values[condition].address;
  const std::string reach = address.steps.back() == 0 || width == 1 ? "" : strf(" + {}", width - 1);
  return strf("math::is_within<Index>({0} + {1}{3}, {2}{3})", fields_[condition][0],
              index(address, false), fields_[condition][1], reach);
}

std::string Expressions::definition(int v) const {
  const Value& value = kernel_.values[v];
  const std::vector<std::string>& fields = fields_[v];
  switch (value.code) {
    case Opcode::Load: {
      std::string element = strf("{}[{}]", fields[0], index(value.address, true));
      if (value.conditions().empty()) return element;
      return strf("({}) ? {} : {}{{}}", all_hold(value), element, type(v));
    }
    case Opcode::Within:
      return strf("math::is_within<Index>({} + {}, {})", fields[0], index(value.address, true),
                  fields[1]);
    case Opcode::Select:
      return strf("math::where({}, {}, {})", all_hold(value),
                  typed(value.inputs[0]).as(value.dtype), typed(value.inputs[1]).as(value.dtype));
    case Opcode::Position:
      return strf("{} + {}", fields[0], index(value.address, true));
    case Opcode::ScatterIndex:
      return strf("{} ? {} : -1", reference(value.inputs[0]), index(value.address, true));
    case Opcode::Coordinate:
      return strf("coordinate({}, {}, {})", reference(value.inputs[0]), fields[0], fields[1]);
    case Opcode::Clamp:
      return strf("clamp_index({}, {})", reference(value.inputs[0]), fields[0]);
    case Opcode::Check:
      return strf("checked({}, {}, {})", reference(value.inputs[0]), reference(value.inputs[1]),
                  fields[0]);
    case Opcode::Combine: {
      const std::string_view monoid = value.op->formula;
      const std::string total = value.inputs.size() > 1
                                    ? reference(value.inputs[0])
                                    : strf("{}::identity<{}>()", monoid, type(v));
      return strf("{}{{}}({}, {})", monoid, total, typed(value.inputs.back()).as(value.dtype));
    }
    case Opcode::Tuple: {
      std::string parts;
      for (const int input : value.inputs)
        parts += typed(input).as(kernel_.values[input].dtype) + ", ";
      return strf("{}{{{}/*present=*/1}}", type(v), parts);
    }
    case Opcode::Field:
      return strf("{}.at{}", reference(value.inputs[0]), value.field);
    default:
      return formula(value);
  }
}

}  // namespace vj
