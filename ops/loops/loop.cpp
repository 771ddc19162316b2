#include "ops/loops/loop.h"

#include "ops/multi_output.h"
#include "ops/recording.h"

namespace vj {
namespace {

using Steps = LoopSteps::Kind;

// The rule of the node that owns it gives all the outputs.
std::vector<Mapped> leave_to_owner(const MappedCall& m) {
  const auto& loop = *static_cast<const StepLoop*>(m.node.attachment.get());
  return std::vector<Mapped>(loop.carries.size() + loop.rows.size());
}

constexpr Op kFixedSteps{.name = "scan",
                         .kind = Kind::Call,
                         .accepts = [](const Shape&, const Dims&) { return true; },
                         .multi_output = true,
                         .vmap = leave_to_owner};
constexpr Op kConditionalSteps{
    .name = "conditional_loop", .kind = Kind::Call, .multi_output = true, .vmap = leave_to_owner};
constexpr Op kLoopOwner{.name = "loop",
                        .kind = Kind::CustomGradient,
                        .gradient = loop_gradient,
                        .multi_output = true,
                        .vmap = map_loop};
constexpr Op kLoopOutput{"loop", Kind::Composite, pass_on};

bool has_elements(const NodeSpec& x) { return x.size() > 0; }

// An array of one number goes by value, unless vj.jit changes that number from call to call.
Expr by_value_if_uniform(const Expr& x) {
  const bool is_uniform =
      x->kind() == Kind::Constant && !x->shape.empty() && !x->evaluated() &&
      (recording == nullptr || std::ranges::count(recording->nodes, x.get(), &Expr::get) == 0);
  return is_uniform ? make_copy({x->op, x->dtype, {}}, *x, {}, x->device) : x;
}

// Writes a loop as a StepLoop, which has no empty arrays, and has carries for its condition.
class LoopWriter {
 public:
  explicit LoopWriter(const TracedLoop& loop) : loop_(loop) {}

  Expr run() && {
    const LoopBody& body = *loop_.body;
    Exprs inputs;
    for (const Expr& x : loop_.carries) inputs.push_back(stand_in(make_placeholder(*x)));
    for (const Expr& x : loop_.slices) inputs.push_back(read(placeholder_for_slice(*x), x, true));
    for (const Expr& x : loop_.wholes) inputs.push_back(read(make_placeholder(*x), x, false));
    const Exprs results = body.graph.instantiate(inputs);
    const size_t carries = body.carries.size();
    for (size_t c = 0; c < carries; ++c) {
      if (has_elements(*inputs[c])) carries_.push_back({loop_.carries[c], inputs[c], results[c]});
    }
    if (loop_.steps.kind != Steps::Fixed) add_condition(results);
    rows_.assign(results.begin() + static_cast<std::ptrdiff_t>(carries), results.end());
    if (loop_.steps.length != kUnbounded)
      rows_.insert(rows_.end(), inputs.begin(),
                   inputs.begin() + static_cast<std::ptrdiff_t>(carries));
    std::erase_if(rows_, [](const Expr& row) { return !has_elements(*row); });
    return write();
  }

 private:
  struct Carry {
    Expr first, before, after;
  };
  struct Read {
    Expr node, operand;
    bool is_sliced;
  };

  static Expr stand_in(const Expr& placeholder) {
    return has_elements(*placeholder) ? placeholder : full_like(placeholder, false);
  }

  Expr read(const Expr& placeholder, const Expr& operand, bool is_sliced) {
    if (has_elements(*placeholder)) reads_.push_back({placeholder, operand, is_sliced});
    return stand_in(placeholder);
  }

  void add_condition(const Exprs& results) {
    const auto [kind, length, reverse] = loop_.steps;
    const Expr position = make_placeholder(DType::Int64, {}, loop_.device);
    const Expr next = position + (reverse ? -1 : 1);
    const Expr zero = full({}, 0, DType::Int64, loop_.device);
    Carry goes_on{{}, make_placeholder(DType::Bool, {}, loop_.device)};
    if (kind == Steps::While) {
      goes_on.first = any(loop_.carries.front(), {}), goes_on.after = any(results.front(), {});
    } else {
      goes_on.first = binary("greater", loop_.count, 0);
      goes_on.after = reverse
                          ? binary("greater", position, 0)
                          : binary("less", next, read(make_placeholder(*zero), loop_.count, false));
    }
    const auto first = static_cast<int>(carries_.size());
    const bool has_items = kind == Steps::While && loop_.carries.front()->size() > 1;
    written_.condition = {first, first + 1, has_items ? 0 : -1};
    carries_.push_back(std::move(goes_on));
    carries_.push_back({reverse ? loop_.count - 1 : zero, position, next});
  }

  Expr write() {
    const Snapshot snapshot(chained(map_to_vector(carries_, &Carry::after), rows_));
    const std::span<const Expr> nodes = snapshot.nodes();
    const Snapshot::Key structure = snapshot.key();
    Dims key(structure.begin(), structure.end());
    const auto number = [&](const Expr& x) {
      const bool is_there = x->slot < std::ssize(nodes) && nodes[x->slot].get() == x.get();
      key.push_back(is_there ? x->slot : -1);
      return static_cast<int>(key.back());
    };
    written_.body = snapshot.graph();
    for (const Carry& carry : carries_)
      written_.carries.push_back({number(carry.before), number(carry.after)});
    written_.rows = map_to_vector(rows_, number);

    Exprs operands, faults;
    for (int n = 0; n < std::ssize(nodes); ++n) {
      GraphNode& node = written_.body[n];
      node.is_output = node.wanted_again = node.is_needed_later = false;
      if (node.kind() == Kind::Constant) reads_.push_back({nodes[n], nodes[n], false});
      if (!node.has_fault) continue;
      written_.checks.push_back(n);
      faults.push_back(full({}, false, DType::Bool, loop_.device));
      faults.back()->fault = nodes[n]->fault;
    }
    for (const auto& [node, operand, is_sliced] : reads_) {
      const int n = number(node);
      key.push_back(is_sliced ? 1 : 0);
      if (n < 0) continue;
      written_.reads.push_back({n, is_sliced});
      operands.push_back(operand);
    }
    written_.length = loop_.steps.length, written_.reverse = loop_.steps.reverse;
    key.insert(key.end(), {std::ssize(carries_), std::ssize(rows_), written_.length,
                           written_.reverse ? 1 : 0, static_cast<int64_t>(loop_.steps.kind)});

    const auto dense = [](const Carry& carry) { return flatten(copy(carry.first)); };
    const Exprs inputs = chained(map_to_vector(carries_, dense),
                                 map_to_vector(operands, by_value_if_uniform), faults);
    Expr made = call({written_.condition ? &kConditionalSteps : &kFixedSteps,
                      DType::Bool,
                      {},
                      StepLoopAttributes{number_of_loop(std::move(key))}},
                     inputs.empty() ? Exprs{full({}, 0, DType::Int64, loop_.device)} : inputs);
    made->attachment = std::make_shared<const StepLoop>(std::move(written_));
    return made;
  }

  const TracedLoop& loop_;
  std::vector<Carry> carries_;
  std::vector<Read> reads_;
  Exprs rows_;
  StepLoop written_{};
};

// A call has one Result for each index.
Expr shared_result(const Expr& call, int64_t index, DType dtype, Shape shape) {
  for (const Edge* edge = call->users; edge != nullptr; edge = edge->next) {
    if (edge->user->attributes.as<ResultAttributes>().index == index) return Expr(edge->user);
  }
  return make_result(call, index, dtype, std::move(shape));
}

Expr value_of_output(const Expr& call, const LoopBody& body, LoopSteps steps, size_t index) {
  std::vector<const NodeSpec*> outputs;
  for (const auto* specs : {&body.carries, &body.rows, &body.carries}) {
    for (const NodeSpec& spec : *specs) outputs.push_back(&spec);
  }
  const NodeSpec& own = *outputs[index];
  const bool is_carry = index < body.carries.size();
  const Shape shape = is_carry ? own.shape : concatenated({{steps.length}, own.shape});
  if (!has_elements(own)) return full(shape, false, own.dtype, call->device);
  const int64_t number = std::ranges::count_if(std::span(outputs).first(index),
                                               [](auto* x) { return has_elements(*x); }) +
                         (is_carry || steps.kind == Steps::Fixed ? 0 : 2);
  if (is_carry) return reshape(shared_result(call, number, own.dtype, {own.size()}), shape);
  const Expr rows = shared_result(call, number, own.dtype, {steps.length, padded_row(own)});
  return reshape(slice(rows, 1, 0, own.size()), shape);
}

const LoopBody& body_of(const Node& owner) {
  return *static_cast<const LoopBody*>(owner.attachment.get());
}

Exprs outputs_of(const TracedLoop& loop, bool with_stacks) {
  Exprs arguments = chained(loop.carries, loop.slices, loop.wholes), outputs;
  if (loop.count) arguments.push_back(loop.count);
  const LoopBody& body = *loop.body;
  if (loop.steps.length == 0) {
    for (const Expr& x : loop.carries) outputs.push_back(unchanged_by(x, arguments));
    for (const auto* specs : {&body.rows, &body.carries}) {
      for (const NodeSpec& spec : *specs) {
        const Expr none = full(concatenated({{0}, spec.shape}), false, spec.dtype, loop.device);
        outputs.push_back(unchanged_by(none, arguments));
      }
    }
    if (!with_stacks) outputs.resize(loop.first_stack());
    return outputs;
  }
  {
    const ScopedMode mode(grad_enabled, false);
    arguments.push_back(LoopWriter(loop).run());
  }
  const Expr owner = make_node({&kLoopOwner, DType::Float32, {}, loop.steps, 1}, arguments);
  owner->attachment = loop.body;
  for (size_t i = 0; i < loop.first_stack() + (with_stacks ? body.carries.size() : 0); ++i)
    outputs.push_back(loop_output(owner, i));
  return outputs;
}

}  // namespace

Exprs run_loop(const TracedLoop& loop) { return outputs_of(loop, false); }
Exprs run_with_stacks(const TracedLoop& loop) {
  return outputs_of(loop, loop.steps.length != kUnbounded);
}

TracedLoop loop_of(const Node& node, Exprs arguments) {
  TracedLoop loop{node.attributes.as<LoopSteps>(), node.device,
                  std::static_pointer_cast<const LoopBody>(node.attachment)};
  arguments.resize(node.inputs.size() - 1);
  if (loop.steps.kind == Steps::Counted) loop.count = arguments.back(), arguments.pop_back();
  const auto slices = arguments.begin() + std::ssize(loop.body->carries);
  const auto wholes = slices + static_cast<std::ptrdiff_t>(loop.body->slices);
  loop.carries.assign(arguments.begin(), slices);
  loop.slices.assign(slices, wholes);
  loop.wholes.assign(wholes, arguments.end());
  return loop;
}

// Whatever its dtype, since vmap finds the loop through its outputs.
Expr loop_output(const Expr& node, size_t index) {
  Expr value;
  {
    const ScopedMode mode(grad_enabled, false);
    value = value_of_output(node->inputs.back().input, body_of(*node),
                            node->attributes.as<LoopSteps>(), index);
  }
  const Expr result = make_result(node, static_cast<int64_t>(index), value->dtype, value->shape);
  return make_node({&kLoopOutput, value->dtype, value->shape}, {result, value});
}

}  // namespace vj
