#include "bindings/replay.h"

#include <algorithm>

#include "backend/faults.h"
#include "bindings/loans.h"
#include "bindings/python_rule.h"
#include "runtime/collectives.h"
#include "runtime/evaluate.h"

namespace vj {

// A rule that a live node shares is not this one's to show.
int Replay::traverse(visitproc visit, void* arg) const {
  std::unordered_map<const CustomRule*, int64_t> owners;
  int outcome = 0;
  graph_.for_each_attachment([&](const Op& op, const std::shared_ptr<const void>& attachment) {
    const CustomRule* rule = custom_rule_in(op, attachment.get());
    if (rule == nullptr || ++owners[rule] < attachment.use_count() || outcome != 0) return;
    if (const auto* python = rule->pull.target<PythonRule>())
      outcome = visit(python->function.ptr(), arg);
  });
  return outcome;
}

// Left pending, each step's updates would be planned anew along with all the steps before.
bool Replay::launches() const {
  return effects_.evaluates || std::ranges::any_of(effects_.updates, &Update::rebound);
}

py::object Replay::run(const py::list& inputs, std::span<const double> floats,
                       bool stays_pending) const {
  if (effects_.collectives > 0) run_collectives_if_due();
  const size_t input_count = effects_.inputs.size();
  std::vector<Expr> nodes;
  nodes.reserve(input_count + effects_.variables.size());
  for (const VarType& type : effects_.inputs) {
    const Var& input = to_self(inputs[nodes.size()]);
    if (!type.describes(input)) return py::cast(Refusal::OtherVar);
    nodes.push_back(input.expr());
  }
  if (!effects_.side_updates.accepts(nodes)) return py::cast(Refusal::OtherVar);
  for (const auto& [index, holds] : effects_.conditions) {
    if (!holds(floats[index])) return py::cast(Refusal::OtherFloat);
  }
  for (const InputGradient& gradient : effects_.gradients) {
    if (gradient.passes_between(nodes)) return py::cast(Refusal::Gradient);
  }
  const bool is_launched = launches() && !stays_pending;
  if (is_launched) evaluate_slices(nodes);
  for (const Variable& variable : effects_.variables)
    nodes.push_back(current_value(variable, floats));
  random_state.stream += effects_.draws;
  random_state = effects_.reseeded.value_or(random_state);

  std::vector<Expr> olds;
  for (const auto& source : effects_.side_updates.sources) olds.push_back(nodes[source.input]);

  CallCache::Call call;
  if (is_launched && effects_.collectives == 0 && !graph_.looks_up()) {
    std::vector<int> replaced;
    for (const Update& update : effects_.updates) {
      if (update.rebound) replaced.push_back(update.input);
    }
    const size_t count = nodes.size();
    nodes.insert(nodes.end(), graph_.shared().begin(), graph_.shared().end());
    call = {calls_, nodes, replaced};
    nodes.resize(count);
  }
  // The inputs are taken again afterwards, as another thread may update them during a compiled
  // call.
  std::fill_n(nodes.begin(), input_count, Expr{});
  std::optional<std::vector<Expr>> results = call.run_compiled();
  for (size_t i = 0; !results && i < input_count; ++i) nodes[i] = to_self(inputs[i]).expr();
  const bool is_compiled = results.has_value();
  nodes = is_compiled ? std::move(*results) : graph_.instantiate(std::move(nodes));
  for (const Expr& node : std::span(nodes).last(effects_.collectives)) queue_collective(node);

  std::vector<Expr> before;
  for (size_t i = 0; effects_.cuts.has_paths() && i < input_count; ++i)
    before.push_back(to_self(inputs[i]).expr());
  // A view of memory that is lent out would go on following the other library's writes.
  for (Expr& node : nodes) {
    if (is_lent(node)) node = copy(node);
  }
  SmallVector<py::object, 4> made;
  Expr* result = nodes.data() + effects_.side_updates.hidden;
  for (const bool marked : effects_.new_marks) {
    Var var(*result = unheld(*result));
    var.set_marked(marked);
    made.push_back(to_python(std::move(var)));
    ++result;
  }
  for (const Update& update : effects_.updates) {
    Var& var = to_self(inputs[update.input]);
    if (update.rebound) {
      *result = unheld(*result);
      var.rebind(*result++);
    }
    var.set_marked(update.marking != Marking::None);
  }
  effects_.cuts.note(std::exchange(before, {}), nodes);

  if (is_launched) {
    if (!is_compiled) call.evaluate(nodes);
  } else if (!stays_pending) {
    for (const Expr& node : nodes) evaluate_if_due(node);
  }
  if (!olds.empty()) {
    std::vector<Expr> undone;
    for (const py::handle state : effects_.side_updates.replay(inputs, olds, nodes))
      undone.push_back(to_self(state).expr());
    if (!stays_pending) evaluate(undone);
  }
  if (!stays_pending) raise_due_fault();
  py::list outputs;
  for (const auto& [is_input, number] : effects_.outputs)
    outputs.append(is_input ? py::object(inputs[number]) : made[number]);
  return outputs;
}

}  // namespace vj
