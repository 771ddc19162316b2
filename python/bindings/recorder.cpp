#include "bindings/recorder.h"

#include "autodiff/backward.h"
#include "base/flags.h"

namespace vj {
namespace {

// In-place syntax must treat it as it would `var`.
Var placeholder_for(const Var& var) {
  Var placeholder(make_placeholder(*var.expr()));
  if (marking_of(var) == Marking::Derived) placeholder.expr()->tracked_inputs = 1;
  if (var->side_updates) SideUpdateEffects::stand_in(*placeholder.expr());
  placeholder.set_marked(var.marked());
  return placeholder;
}

}  // namespace

void Recorder::start(py::function give_up) {
  ensure(current() == nullptr && inputs_.empty(), "one recording at a time");
  give_up_ = std::move(give_up);
  last_older_id_ = last_node_id();
  enter();
  is_recording = true;
  recording = &recording_;
}

void Recorder::stop() {
  is_recording = false;  // even if it has stopped, since an op may have put that back
  if (current() != this) return;
  leave();
  recording = nullptr;
  inputs_.clear();
  give_up_ = {};
  side_updates_ = {};
  steps_.clear();
  // They were never queued, so one that the function has kept can have no value.
  for (const Expr& node : recording_.collectives) node->op = make_placeholder(*node)->op;
  recording_ = {};
}

Var& Recorder::shadow(py::handle object, const Var& var) {
  const auto [at, is_new] = numbers_.try_emplace(object.ptr(), inputs_.size());
  if (is_new) {
    Var made = placeholder_for(var);
    inputs_.push_back({py::reinterpret_borrow<py::object>(object), &var, VarType(var), made.expr(),
                       std::move(made)});
  }
  return inputs_[at->second].shadow;
}

void Recorder::note_gradient(std::span<const Expr> outputs, std::span<const Expr> targets) {
  std::unordered_map<const Node*, int> numbers;
  std::vector<Expr> placeholders;
  for (const Input& input : inputs_) {
    numbers.emplace(input.placeholder.get(), placeholders.size());
    placeholders.push_back(input.placeholder);
  }
  const auto inputs_among = [&](std::span<const Expr> nodes) {
    std::vector<int> found;
    for (const Expr& node : nodes) {
      if (const auto at = numbers.find(node.get()); at != numbers.end())
        found.push_back(at->second);
    }
    return found;
  };
  InputGradient gradient{inputs_among(targets)};
  if (gradient.targets.empty()) return;
  gradient.reached = inputs_among(ancestors(outputs, placeholders));
  for (const int input : cut_off(outputs, placeholders)) gradient.reached.push_back(input);
  const auto real = map_to_vector(inputs_, [](const Input& input) { return input.real->expr(); });
  if (!gradient.passes_between(real)) return gradients_.push_back(std::move(gradient));
  const py::function give_up = give_up_;  // which stop() lets go of
  give_up();
}

void Recorder::note_step(const Expr& skips, const SideUpdates& of_loss) {
  const auto leads_to_loss = [&](const Input& input) {
    return input.placeholder->side_updates && input.placeholder->side_updates->meets(*of_loss);
  };
  if (std::ranges::any_of(inputs_, leads_to_loss)) steps_.push_back({skips, of_loss});
}

// Puts each step's `skips` before the results, as one that derives from what its loss does.
SideUpdateEffects Recorder::side_update_effects(std::vector<Expr>& results) const {
  SideUpdateEffects effects{.steps = steps_.size()};
  std::vector<SideUpdates> carried = map_to_vector(steps_, &Step::of_loss);
  for (const Expr& result : results) {
    // No later step trains on such a result, and old values that were held could not be donated.
    const bool is_spent = !gradients_.empty() && !result->tracked();
    carried.push_back(is_spent ? nullptr : result->side_updates);
  }
  const std::vector<Expr> skips = map_to_vector(steps_, &Step::skips);
  results.insert(results.begin(), skips.begin(), skips.end());
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const auto derived_from = [&](const IdSet& updates) {
      std::vector<int> found;
      for (int r = 0; r < std::ssize(carried); ++r) {
        if (carried[r] && carried[r]->meets(updates)) found.push_back(r);
      }
      return found;
    };
    const Node& placeholder = *inputs_[i].placeholder;
    if (placeholder.side_updates)
      effects.sources.push_back({i, false, derived_from(*placeholder.side_updates)});
    const IdSet own = side_updates_.unsettled(inputs_[i].object, placeholder);
    if (own == IdSet()) continue;
    if (std::vector<int> found = derived_from(own); !found.empty())
      effects.sources.push_back({i, true, std::move(found)});
  }
  std::ranges::stable_sort(effects.sources, {}, &SideUpdateEffects::Source::is_updated);
  return effects;
}

void Recorder::become_plain(const std::vector<double>& floats) {
  py::list made;
  for (PyObject* survivor : Made(survivors())) made.append(survivor);
  gradients_.clear();
  const auto [replay, inputs] = finish(made);
  stop();
  const py::object real = replay.run(inputs, floats, /*stays_pending=*/true);
  if (!py::isinstance<py::list>(real))
    fail(ErrorKind::Jit, "jit: another thread changed a Var while the function was recorded");
  for (size_t i = 0; i < made.size(); ++i)
    to_self(made[i]).rebind(to_self(real.cast<py::list>()[i]).expr());
}

std::pair<Replay, py::list> Recorder::finish(const py::list& outputs) {
  ensure(current() == this, "a recording under way");
  Replay::Effects effects{.gradients = gradients_, .evaluates = evaluates_};
  std::vector<Expr> results;
  std::unordered_map<PyObject*, int> places;
  for (const py::handle output : outputs) {
    const Var& var = to_self(output);  // which may add an input
    if (const auto input = numbers_.find(output.ptr()); input != numbers_.end()) {
      effects.outputs.push_back({true, input->second});
      continue;
    }
    const auto [at, is_new] = places.try_emplace(output.ptr(), results.size());
    effects.outputs.push_back({false, at->second});
    if (!is_new) continue;
    results.push_back(var.expr());
    effects.new_marks.push_back(var.marked());
  }

  std::vector<Expr> sources;
  py::list objects;
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const Input& input = inputs_[i];
    sources.push_back(input.placeholder);
    objects.append(input.object);
    effects.inputs.push_back(input.type);
    const bool rebound = input.shadow.expr().get() != input.placeholder.get();
    if (!rebound && input.shadow.marked() == (input.type.marking != Marking::None)) continue;
    effects.updates.push_back({i, rebound, marking_of(input.shadow)});
    if (rebound) results.push_back(input.shadow.expr());
  }
  effects.side_updates = side_update_effects(results);
  effects.cuts = Cuts(sources, results);
  sources.insert(sources.end(), recording_.nodes.begin(), recording_.nodes.end());
  results.insert(results.end(), recording_.collectives.begin(), recording_.collectives.end());
  effects.collectives = recording_.collectives.size();
  effects.conditions = recording_.conditions;
  effects.variables = recording_.variables;
  effects.draws = recording_.draws;
  effects.reseeded = recording_.reseeded;
  return {Replay(Subgraph(sources, results, last_older_id_), std::move(effects)), objects};
}

}  // namespace vj
