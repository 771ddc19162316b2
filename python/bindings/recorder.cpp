#include "bindings/recorder.h"

#include "autodiff/backward.h"
#include "base/flags.h"
#include "ops/transform/trace.h"

namespace vj {
namespace {

// In-place syntax must treat it as it would `var`.
Var placeholder_for(const Var& var) {
  Var placeholder(make_placeholder(*var.expr()));
  if (marking_of(var) == Marking::Derived) placeholder.expr()->tracked_inputs = 1;
  if (var->side_updates) SideUpdateEffects::stand_in(*placeholder.expr());
  placeholder.set_marked(var.marked());
  placeholder.stand_for(var);
  return placeholder;
}

uint64_t stand_in_of(const Node& placeholder) {
  return placeholder.side_updates->spans().front().state();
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
  for (const Trace* trace = Trace::innermost(); trace != nullptr; trace = trace->outer()) {
    if (trace->name() == "vmap" && trace->indices().empty()) continue;  // see bindings/vmap.cpp
    fail(
        ErrorKind::Jit,
        "jit: a gradient inside {} is for a Var from outside the jitted function, and another such "
        "Var is computed from it. Compute that one inside the function, or detach it",
        trace->name());
  }
  const py::function give_up = give_up_;  // which stop() lets go of
  give_up();
}

void Recorder::note_step(const Expr& skips, const SideUpdates& of_loss) {
  const auto leads_to_loss = [&](const Input& input) {
    return input.placeholder->side_updates && of_loss->find(stand_in_of(*input.placeholder));
  };
  if (std::ranges::any_of(inputs_, leads_to_loss)) steps_.push_back({skips, of_loss});
}

// Puts the hidden results first. A step's `skips` counts as deriving from what its loss does.
SideUpdateEffects Recorder::side_update_effects(std::vector<Expr>& results) const {
  std::vector<Expr> hidden = map_to_vector(steps_, &Step::skips);
  SideUpdateEffects effects{.steps = steps_.size()};
  // The sources' results are numbered once the hidden ones are known, so they count from the end.
  const auto derived_from = [&](uint64_t state) {
    const auto has_it = [&](const SideUpdates& carried) { return carried && carried->find(state); };
    std::vector<int> found;
    for (int s = 0; s < std::ssize(steps_); ++s) {
      if (has_it(steps_[s].of_loss)) found.push_back(s);
    }
    for (int r = 0; r < std::ssize(results); ++r) {
      // No later step trains on such a result, and old values that were held could not be donated.
      const bool is_spent = !gradients_.empty() && !results[r]->tracked();
      if (!is_spent && has_it(results[r]->side_updates))
        found.push_back(r - static_cast<int>(results.size()));
    }
    return found;
  };
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const Node& placeholder = *inputs_[i].placeholder;
    if (placeholder.side_updates)
      effects.sources.push_back({i, false, derived_from(stand_in_of(placeholder))});
    const auto own = side_updates_.unsettled(inputs_[i].object);
    std::vector<int> found = own ? derived_from(own->first) : std::vector<int>();
    if (found.empty()) continue;
    effects.sources.push_back({i, true, std::move(found)});
    if (own->second.get() == &placeholder) continue;
    effects.sources.back().old = static_cast<int>(hidden.size());
    hidden.push_back(own->second);
  }
  effects.hidden = hidden.size();
  results.insert(results.begin(), hidden.begin(), hidden.end());
  for (SideUpdateEffects::Source& source : effects.sources) {
    for (int& r : source.results) r += r < 0 ? static_cast<int>(results.size()) : 0;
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
