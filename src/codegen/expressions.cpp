#include "codegen/expressions.h"

#include <algorithm>

namespace vj {
namespace {

using Code = Value::Code;
using Source = Argument::Source;

Address without_offset(Address address) {
  address.offset = 0;
  return address;
}

std::string times(const std::string& factor, const std::string& step) {
  return step == "1" ? factor : strf("{} * {}", factor, step);
}

std::optional<DType> computed_in(const NodeSpec& node) {
  if (node.attributes.empty()) return std::nullopt;
  return node.attributes.as<ElementwiseAttributes>().computed_in;
}

}  // namespace

std::string Typed::as(DType dtype) const {
  const std::string_view wanted = info(dtype).kernel_type;
  return type == wanted ? text : strf("to<{}>({})", wanted, text);
}

std::string apply_formula(const NodeSpec& node, const std::vector<Typed>& operands) {
  const std::optional<DType> working = computed_in(node);
  std::vector<std::string> parts;
  parts.reserve(operands.size());
  for (const Typed& operand : operands)
    parts.push_back(working ? operand.as(*working) : operand.text);
  const std::string text = substitute(node.op->formula, parts);
  const bool exact = working == node.dtype && is_float(node.dtype);
  return exact ? text : strf("to<{}>({})", info(node.dtype).kernel_type, text);
}

Expressions::Expressions(const Kernel& kernel, const Graph& graph,
                         std::vector<std::string> subscripts, bool lanes, ArgumentList& arguments)
    : kernel_(kernel), graph_(graph), subscripts_(std::move(subscripts)), lanes_(lanes) {
  for (const Value& value : kernel.values) fields_.push_back(declare(value, arguments));
  for (const Store& store : kernel.stores) {
    const std::string type = strf("{}*", info(graph[store.node].dtype).kernel_type);
    outputs_.push_back(arguments.add(type, "out", {{Source::Buffer, store.node}}));
  }
  std::array<bool, 2> seen{};  // the first axis of each kind is never divided by
  for (const Axis& axis : kernel.axes) {
    const bool divides = std::exchange(seen[axis.tile ? 1 : 0], true) && (lanes || !axis.tile);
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
    case Code::Load: {
      const int64_t bytes = value.address.offset * size_of(value.dtype);
      return {arguments.add(strf("const {}*", type), "in", {{Source::Buffer, value.node, bytes}})};
    }
    case Code::Constant:
      return {arguments.add(type, "scalar", {{Source::Constant, value.node}})};
    case Code::Position:
      return {arguments.add("Index", "start", {Argument::literal(value.address.offset)})};
    case Code::Digit:
      return {arguments.add_divisor("period", value.divisor),
              arguments.add_divisor("radix", value.extent)};
    case Code::Clamp:
      return {arguments.add("Index", "extent", {Argument::literal(value.extent)})};
    case Code::Check:
      ensure(graph_[value.node].has_fault, "a check to have a fault");
      return {arguments.add("FaultRecord*", "fault", {{Source::FaultRecord, value.node}})};
    default:
      return {};
  }
}

// Only a unit step along the lanes is written into the source, so other sizes reuse the kernel.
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

std::vector<std::string> Expressions::coordinates(bool tile, const std::string& position) const {
  std::vector<std::string> lines;
  for (size_t a = kernel_.axes.size(); a-- > 0;) {
    if (kernel_.axes[a].tile != tile) continue;
    lines.push_back(sizes_[a].empty()
                        ? strf("const Index i{} = {};", a, position)
                        : strf("const Index i{} = peel({}, {});", a, position, sizes_[a]));
  }
  return lines;
}

std::string Expressions::index(const Address& address, bool of_lane) const {
  const Steps& steps = steps_of(address);
  std::vector<std::string> terms;
  for (size_t a = 0; a < steps.axes.size(); ++a) {
    if (address.steps[a] != 0) terms.push_back(times(strf("i{}", a), steps.axes[a]));
  }
  if (of_lane && lanes_ && address.steps.back() != 0)
    terms.push_back(times("lane", steps.axes.back()));
  for (size_t i = 0; i < steps.indirections.size(); ++i) {
    terms.push_back(times(reference(address.indirections[i].value), steps.indirections[i]));
  }
  return terms.empty() ? "0" : join(terms, " + ");
}

std::string Expressions::pack(const std::string& pointer, const Address& address) const {
  const std::string first = strf("&{}[{}]", pointer, index(address, false));
  const int64_t step = address.steps.back();
  return step == 0 || step == 1 ? first : strf("{}, {}", first, steps_of(address).axes.back());
}

std::string Expressions::loaded_pack(int value, bool with_stride) const {
  const Address& address = kernel_.values[value].address;
  return with_stride ? pack(input(value), address)
                     : strf("&{}[{}]", input(value), index(address, false));
}

std::string Expressions::stored_pack(int store) const {
  return pack(outputs_[store], kernel_.stores[store].address);
}

std::string Expressions::stored_element(int store) const {
  return strf("{}[{}]", outputs_[store], index(kernel_.stores[store].address, true));
}

std::string Expressions::type(int value) const {
  const Value& described = kernel_.values[value];
  if (described.state_bytes > 0) return strf("{}::State", graph_[described.node].op->formula);
  const bool is_index = described.code == Code::Position || described.code == Code::Place ||
                        described.code == Code::Digit || described.code == Code::Clamp;
  return is_index ? "Index" : std::string(info(described.dtype).kernel_type);
}

std::string Expressions::reference(int value) const {
  if (kernel_.values[value].code == Code::Constant) return fields_[value][0];
  return strf("v{}{}", value, subscripts_[value]);
}

std::string Expressions::remark(int value) const {
  const Value& described = kernel_.values[value];
  const bool named = described.code == Code::Apply || described.code == Code::Check;
  return named ? strf("  // {}", graph_[described.node].op->name) : "";
}

std::string Expressions::formula(const Value& value) const {
  std::vector<Typed> operands;
  for (const int input : value.inputs) {
    const Typed operand = typed(input);
    const DType own = kernel_.values[input].dtype;
    const bool as_it_is = !computed_in(graph_[value.node]);  // and so not as an Index
    operands.push_back(as_it_is ? Typed{"", operand.as(own)} : operand);
  }
  return apply_formula(graph_[value.node], operands);
}

std::vector<std::string> Expressions::quotient_parts(int v) const {
  const Value& value = kernel_.values[v];
  if (value.code != Code::Apply || value.dtype != DType::Float32) return {};
  const GraphNode& node = graph_[value.node];
  if (node.op->algebra != Algebra::Divide || computed_in(node) != value.dtype) return {};
  return {typed(value.inputs[0]).as(value.dtype), typed(value.inputs[1]).as(value.dtype)};
}

std::string Expressions::definition(int v) const {
  const Value& value = kernel_.values[v];
  const std::vector<std::string>& fields = fields_[v];
  switch (value.code) {
    case Code::Load:
      return strf("{}[{}]", fields[0], index(value.address, true));
    case Code::Position:
      return strf("{} + {}", fields[0], index(value.address, true));
    case Code::Place:
      return strf("{} ? {} : -1", reference(value.inputs[0]), index(value.address, true));
    case Code::Digit:
      return strf("digit({}, {}, {})", reference(value.inputs[0]), fields[0], fields[1]);
    case Code::Clamp:
      return strf("clamp_index({}, {})", reference(value.inputs[0]), fields[0]);
    case Code::Check:
      return strf("checked({}, {}, {})", reference(value.inputs[0]), reference(value.inputs[1]),
                  fields[0]);
    case Code::Join: {
      const std::string_view monoid = graph_[value.node].op->formula;
      const std::string total = value.inputs.size() > 1
                                    ? reference(value.inputs[0])
                                    : strf("{}::identity<{}>()", monoid, type(v));
      return strf("{}{{}}({}, {})", monoid, total, typed(value.inputs.back()).as(value.dtype));
    }
    case Code::Tuple: {
      std::string parts;
      for (const int input : value.inputs)
        parts += typed(input).as(kernel_.values[input].dtype) + ", ";
      return strf("{}{{{}/*present=*/1}}", type(v), parts);
    }
    case Code::Field:
      return strf("{}.at{}", reference(value.inputs[0]), value.extent);
    default:
      return formula(value);
  }
}

}  // namespace vj
