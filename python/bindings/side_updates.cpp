#include "bindings/side_updates.h"

#include <algorithm>

#include "base/flags.h"
#include "ops/elementwise/elementwise.h"
#include "ops/nn/training.h"
#include "ops/ops.h"

namespace vj {
namespace {

// Beside its first entry and this many of its last, a log keeps only those whose result is alive.
constexpr size_t kRecentUpdates = 8;

uint64_t last_side_update = 0;

uint64_t held_id(py::handle state) { return target_of(*to_self(state).expr()).id; }

// In place if it can be, so that the updates of one layer expire together.
void carry(Node& node, uint64_t number) {
  SideUpdates& carried = node.side_updates;
  if (carried.use_count() != 1) carried = std::make_shared<IdSet>(carried ? *carried : IdSet());
  carried->add(number);
}

}  // namespace

SideUpdateLog& SideUpdateLog::of_process() {
  static auto* log = new SideUpdateLog;  // which may not free Python's objects after it has ended
  return *log;
}

void SideUpdateLog::add(py::handle state, const Expr& old, std::span<const Expr> results) {
  auto& [var, node, entries] = states_[state.ptr()];
  if (!var || !var().is(state)) {
    const auto forget = [key = state.ptr()](py::handle) { of_process().states_.erase(key); };
    var = this == &of_process() ? py::weakref(state, py::cpp_function(forget)) : py::weakref(state);
  }
  if (std::exchange(node, held_id(state)) != target_of(*old).id) entries.clear();
  if (entries.size() > kRecentUpdates) {
    const auto recent = entries.end() - kRecentUpdates;
    const auto is_dead = [](const Entry& entry) { return entry.carried.expired(); };
    entries.erase(std::remove_if(entries.begin() + 1, recent, is_dead), recent);
  }
  to_self(state).expr()->side_updates = nullptr;
  const uint64_t number = ++last_side_update;
  for (const Expr& result : results) carry(*result, number);
  entries.push_back({number, std::make_unique<Var>(old), results.front()->side_updates});
}

py::list SideUpdateLog::undo_where(const Expr& skips, const IdSet& updates) {
  const ScopedMode mode(grad_enabled, false);
  const auto is_met = [&](const Entry& entry) { return updates.contains(entry.number); };
  std::map<uint64_t, std::pair<py::object, Expr>> undone;  // in the order of the updates
  for (auto& [key, log] : states_) {
    const py::object state = log.var();
    auto& entries = log.entries;
    const auto first = std::ranges::find_if(entries, is_met);
    if (first == entries.end() || state.is_none() || log.node != held_id(state)) continue;
    // An earlier pass may have had a bad batch too.
    const Expr& old = first->old->expr();
    const Expr& oldest = entries.front().old->expr();
    undone[first->number] = {
        state, first == entries.begin() ? old : where(unary("isfinite", old), old, oldest)};
    entries.erase(entries.begin(), std::find_if(entries.rbegin(), entries.rend(), is_met).base());
  }
  py::list states;
  for (const auto& [number, change] : undone) {
    const auto& [state, old] = change;
    Var& var = to_self(state);
    const Expr is_bad = to_device(skips, old->device) | equal(unary("isfinite", var.expr()), false);
    update(var, unless(is_bad & unary("isfinite", old), old, var.expr()));
    states_.at(state.ptr()).node = held_id(state);
    states.append(state);
  }
  return states;
}

IdSet SideUpdateLog::unsettled(py::handle state, const Node& old) const {
  IdSet numbers;
  const auto found = states_.find(state.ptr());
  if (found == states_.end() || found->second.node != held_id(state)) return numbers;
  for (const std::vector<Entry>& entries = found->second.entries; const Entry& entry : entries) {
    if (entries.front().old->expr().get() == &old) numbers.add(entry.number);
  }
  return numbers;
}

void SideUpdateEffects::stand_in(Node& placeholder) { carry(placeholder, ++last_side_update); }

bool SideUpdateEffects::accepts(std::span<const Expr> inputs) const {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const auto is_its = [&](const Source& s) { return s.input == i && !s.is_updated; };
    if (inputs[i]->side_updates && std::ranges::none_of(sources, is_its)) return false;
  }
  return true;
}

py::list SideUpdateEffects::replay(const py::list& vars, std::span<const Expr> olds,
                                   std::span<const Expr> results) const {
  SideUpdateLog& log = SideUpdateLog::of_process();
  for (const Expr& result : results) result->side_updates = nullptr;
  const Expr* old = olds.data();
  for (const auto& [input, is_updated, numbers] : sources) {
    const std::vector<Expr> derived = items_at(results, numbers);
    if (is_updated) {
      log.add(vars[input], *old, derived);
    } else {
      for (const Expr& node : derived) inherit(node->side_updates, (*old)->side_updates);
    }
    ++old;
  }
  py::list states;
  for (const Expr& skips : results.first(steps)) {
    if (const SideUpdates updates = skips->side_updates) states += log.undo_where(skips, *updates);
  }
  return states;
}

}  // namespace vj
