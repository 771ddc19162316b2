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

std::string_view function_for(Border border) {
  if (border == Border::Wrap) return "wrapped_index";
  if (border == Border::Edge) return "clamp_index";
  return border == Border::Reflect ? "reflected_index</*repeats_ends=*/false>"
                                   : "reflected_index</*repeats_ends=*/true>";
}

}  // namespace

std::string Typed::as(DType dtype) const {
  const std::string_view wanted = info(dtype).kernel_type;
  return type == wanted ? text : strf("to<{}>({})", wanted, text);
}

std::string apply_formula(std::string_view formula, DType dtype, std::optional<DType> computed_in,
                          const std::vector<Typed>& operands, bool is_operand) {
  const auto cast = [&](const Typed& x) { return computed_in ? x.as(*computed_in) : x.text; };
  const std::string text = substitute(formula, map_to_vector(operands, cast));
  const bool exact = computed_in == dtype && is_float(dtype);
  if (is_operand && dtype == DType::BFloat16) return strf("to_bf16_operand({})", text);
  return exact ? text : strf("to<{}>({})", info(dtype).kernel_type, text);
}

Expressions::Expressions(const Kernel& kernel, std::vector<std::string> subscripts,
                         ArgumentList& arguments, const Schedule* schedule, bool numbers_row)
    : kernel_(kernel),
      subscripts_(std::move(subscripts)),
      schedule_(schedule),
      is_operand_(kernel.values.size()) {
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    fields_.push_back(declare(v, arguments));
    for (const int input : kernel.values[v].inputs)
      is_operand_[input] = is_operand_[input] || kernel.values[v].code == Opcode::Apply;
  }
  std::vector<bool> needs_no_array(kernel.stores.size());
  for (size_t s = 0; schedule != nullptr && s < kernel.stores.size(); ++s)
    needs_no_array[s] = schedule->stores[s] == Access::Operand;
  for (size_t w = 0; schedule != nullptr && w < schedule->interleaved.size(); ++w) {
    for (const int s : std::span(schedule->interleaved[w].members).subspan(1))
      needs_no_array[s] = true;
  }
  for (const Store& store : kernel.stores) {
    const std::string type = strf("{}*", info(store.dtype).kernel_type);
    const int64_t bytes = store.address.offset * size_of(store.dtype);
    outputs_.push_back(needs_no_array[outputs_.size()]
                           ? ""
                           : arguments.add(type, "out", {{Source::Buffer, store.node, bytes}}));
  }
  std::array<bool, 2> seen{};  // the first axis of each kind is never divided by
  for (const Axis& axis : kernel.axes) {
    const bool divides = std::exchange(seen[axis.in_row ? 1 : 0], true) &&
                         (schedule != nullptr || numbers_row || !axis.in_row);
    sizes_.push_back(divides ? arguments.add_divisor("size", axis.size) : "");
  }
  for (const Value& value : kernel.values) {
    if (value.addressed()) declare(value.address, value.window >= 0, arguments);
  }
  for (size_t s = 0; s < kernel.stores.size(); ++s)
    declare(kernel.stores[s].address, schedule != nullptr && schedule->stores[s] == Access::Window,
            arguments);
}

std::vector<std::string> Expressions::declare(int v, ArgumentList& arguments) {
  const Value& value = kernel_.values[v];
  const std::string_view type = info(value.dtype).kernel_type;
  switch (value.code) {
    case Opcode::Load: {
      if (value.window >= 0) return {};
      const std::optional<int64_t> origin = schedule_of(v).origin;
      const int64_t bytes = origin.value_or(value.address.offset) * size_of(value.dtype);
      std::string own, &field = origin ? shared_[{value.node, *origin}] : own;
      if (field.empty())
        field = arguments.add(strf("const {}*", type), "in", {{Source::Buffer, value.node, bytes}});
      return {field};
    }
    case Opcode::Constant:
      return {arguments.add(type, "scalar", {{Source::Constant, value.node}})};
    case Opcode::Position:
      return {arguments.add("Index", "start", {Argument::literal(value.address.offset)})};
    case Opcode::Within:
    case Opcode::BorderIndex:
      return {arguments.add("Index", "start", {Argument::literal(value.address.offset)}),
              arguments.add("Index", "extent", {Argument::literal(value.extent)})};
    case Opcode::Quotient:
      return {arguments.add_divisor("divisor", value.divisor)};
    case Opcode::Remainder:
    case Opcode::Clamp:
      return {arguments.add("Index", "extent", {Argument::literal(value.extent)})};
    case Opcode::Check: {
      std::string& checker = shared_[{value.node, -1}];
      if (!checker.empty()) return {checker};
      checker = strf("check{}", checkers_.size());
      checkers_.push_back(
          strf("{}<{}> {}{{{}}};", value.op->formula, type, checker,
               arguments.add("FaultRecord*", "fault", {{Source::FaultRecord, value.node}})));
      return {checker};
    }
    default:
      return {};
  }
}

// Only a step of 1 along the last axis or an index is written into the source, and a window's. So
// other sizes reuse the kernel.
void Expressions::declare(const Address& address, bool is_window, ArgumentList& arguments) {
  const auto [at, is_new] = steps_.try_emplace(without_offset(address));
  if (!is_new) return;
  const auto field = [&](int64_t step) {
    return arguments.add("Index", "stride", {Argument::literal(step)});
  };
  for (size_t a = 0; a < address.steps.size(); ++a) {
    const int64_t step = address.steps[a];
    const bool literal = step == 0 || ((step == 1 || is_window) && a + 1 == address.steps.size());
    at->second.axes.push_back(literal ? std::to_string(step) : field(step));
  }
  for (const Indirection& term : address.indirections)
    at->second.indirections.push_back(term.step == 1 ? "1" : field(term.step));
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
  if (of_element && schedule_ != nullptr && address.steps.back() != 0)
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
  const Address& address = kernel_.values[value].address;
  const int64_t further = address.offset - schedule_of(value).origin.value_or(address.offset);
  const std::string first = vector_at(input(value), address, strided);
  return further == 0 ? first : strf("{} + {}", further, first);
}

std::string Expressions::loaded_element(int value, bool of_element) const {
  const Address& address = kernel_.values[value].address;
  const ValueSchedule own = schedule_of(value);
  std::string element = strf("{}[{}]", input(value), index(address, of_element));
  if (!own.origin) return element;
  const int64_t further = address.offset - *own.origin;
  return own.unit > 1 ? strf("load_in_unit<{}, {}>(&{})", own.unit, further, element)
                      : strf("(&{})[{}]", element, further);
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

Typed Expressions::typed(int value) const {
  const bool is_kept_flag =
      kernel_.values[value].dtype == DType::Bool && !subscripts_[value].empty();
  return {type(value), is_kept_flag ? strf("kept_flag({})", reference(value)) : reference(value)};
}

std::string Expressions::remark(int value) const {
  const Value& described = kernel_.values[value];
  const bool named = described.code == Opcode::Apply || described.code == Opcode::Check;
  return named ? strf("  // {}", described.op->name) : "";
}

std::string Expressions::applied(int v, std::string_view formula) const {
  const Value& value = kernel_.values[v];
  std::vector<Typed> operands;
  for (const int input : value.inputs) {
    const Typed operand = typed(input);
    const DType own = kernel_.values[input].dtype;
    // With no dtype to compute in, the formula takes each input in its own, and never as an Index.
    operands.push_back(value.computed_in ? operand : Typed{"", operand.as(own)});
  }
  return apply_formula(formula, value.dtype, value.computed_in, operands, is_operand_[v]);
}

std::string Expressions::unrounded(int v) const {
  const Value& value = kernel_.values[v];
  const auto operands = map_to_vector(value.inputs, [&](int input) { return typed(input); });
  const bool is_from_float32 =
      value.code == Opcode::Apply &&
      (value.op->algebra == Algebra::Cast ? kernel_.values[value.inputs[0]].dtype
                                          : value.computed_in) == DType::Float32;
  return is_from_float32
             ? apply_formula(value.op->formula, DType::Float32, DType::Float32, operands)
             : typed(v).as(DType::Float32);
}

std::string Expressions::all_hold(const Value& value) const {
  return join(map_to_vector(value.conditions(), [&](int v) { return typed(v).text; }), " & ");
}

std::string Expressions::holds_in_vector(int condition, int width) const {
  const Address& address = kernel_.values[condition].address;
  const std::string reach =
      address.steps.back() == 0 || width == 1 || schedule_of(condition).uniform
          ? ""
          : strf(" + {}", width - 1);
  return strf("math::is_within<Index>({0} + {1}{3}, {2}{3})", fields_[condition][0],
              index(address, false), fields_[condition][1], reach);
}

std::string Expressions::definition(int v) const {
  const Value& value = kernel_.values[v];
  const std::vector<std::string>& fields = fields_[v];
  switch (value.code) {
    case Opcode::Load: {
      std::string element = loaded_element(v, true);
      if (value.conditions().empty()) return element;
      return strf("({}) ? {} : {}{{}}", all_hold(value), element, type(v));
    }
    case Opcode::Product:
      return strf("t.product[{}][k][e]", value.field);
    case Opcode::Within:
      if (schedule_of(v).interval)
        return strf("t.is_within</*step=*/{}>(e, {} + {}, {})", value.address.steps.back(),
                    fields[0], index(value.address, false), fields[1]);
      return strf("math::is_within<Index>({} + {}, {})", fields[0],
                  index(value.address, !schedule_of(v).uniform), fields[1]);
    case Opcode::Select:
      return strf("math::where({}, {}, {})", all_hold(value),
                  typed(value.inputs[0]).as(value.dtype), typed(value.inputs[1]).as(value.dtype));
    case Opcode::Position:
      return strf("{} + {}", fields[0], index(value.address, true));
    case Opcode::ScatterIndex:
      return strf("{} ? {} : -1", reference(value.inputs[0]), index(value.address, true));
    case Opcode::Quotient:
      return strf("quotient({}, {})", reference(value.inputs[0]), fields[0]);
    case Opcode::Remainder:
      return strf("{} - {} * {}", reference(value.inputs[0]), reference(value.inputs[1]),
                  fields[0]);
    case Opcode::Clamp:
      return strf("{}({}, {})", value.is_checked ? "confine_index" : "clamp_index",
                  reference(value.inputs[0]), fields[0]);
    case Opcode::BorderIndex:
      return strf("{}(Index{{{} + {}}}, {})", function_for(value.border), fields[0],
                  index(value.address, true), fields[1]);
    case Opcode::Check:
      return strf("{}({}, {})", fields[0], reference(value.inputs[0]), reference(value.inputs[1]));
    case Opcode::Combine: {
      const auto operand = [&](int i) { return typed(value.inputs[i]).as(value.dtype); };
      if (value.inputs.size() > 2)
        return strf("math::multiply_add({}, {}, {})", operand(1), operand(2), operand(0));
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
      return reference(value.inputs[0]) +
             (value.field < 0 ? ".value()" : strf(".at{}", value.field));
    default:
      return applied(v, value.op->formula);
  }
}

}  // namespace vj
