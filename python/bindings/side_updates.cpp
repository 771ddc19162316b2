#include "bindings/side_updates.h"

#include <algorithm>

#include "base/flags.h"
#include "ops/elementwise/elementwise.h"
#include "ops/nn/training.h"
#include "ops/ops.h"

namespace vj {
namespace {

using Update = SideUpdateSet::Update;

uint64_t last_side_number = 0;  // of states and of updates

uint64_t held_id(py::handle state) { return target_of(*to_self(state).expr()).id; }

void carry(Node& node, const std::shared_ptr<const Update>& update) {
  SideUpdates& carried = node.side_updates;
  if (carried.use_count() != 1)
    carried = std::make_shared<SideUpdateSet>(carried ? *carried : SideUpdateSet());
  carried->add({update, update});
}

}  // namespace

SideUpdateLog& SideUpdateLog::of_process() {
  static auto* log = new SideUpdateLog;  // which may not free Python's objects after it has ended
  return *log;
}

void SideUpdateLog::State::settle(size_t count) {
  for (const Entry& entry : std::span(entries).first(count)) entry.update->is_settled = true;
  entries.erase(entries.begin(), entries.begin() + static_cast<std::ptrdiff_t>(count));
}

// An old value is needed if a node carries its update, or if it is the oldest, as it may become
// when a step settles the update before it.
void SideUpdateLog::State::forget_unreachable() {
  bool follows_carried = true;
  std::erase_if(entries, [&](const Entry& entry) {
    const bool is_carried = entry.update.use_count() > 1;
    return !std::exchange(follows_carried, is_carried) && !is_carried;
  });
}

void SideUpdateLog::add(py::handle state, const Expr& old, std::span<const Expr> results) {
  State& log = states_[state.ptr()];
  if (!log.var || !log.var().is(state)) {
    const auto forget = [key = state.ptr()](py::handle) {
      auto gone = of_process().states_.extract(key);
      gone.mapped().settle(gone.mapped().entries.size());
    };
    log.var =
        this == &of_process() ? py::weakref(state, py::cpp_function(forget)) : py::weakref(state);
    log.number = ++last_side_number;
  }
  if (std::exchange(log.node, held_id(state)) != target_of(*old).id) log.settle(log.entries.size());
  if (log.entries.size() == log.entries.capacity()) {  // so each update costs a constant time
    log.forget_unreachable();
    log.entries.reserve(2 * log.entries.size());
  }
  to_self(state).expr()->side_updates = nullptr;
  const auto update = std::make_shared<Update>(Update{log.number, ++last_side_number});
  for (const Expr& result : results) carry(*result, update);
  log.entries.push_back({update, std::make_unique<Var>(old)});
}

py::list SideUpdateLog::undo_where(const Expr& skips, SideUpdateSet& updates) {
  const ScopedMode mode(grad_enabled, false);
  const auto number_of = [](const Entry& entry) { return entry.update->number; };
  std::map<uint64_t, std::pair<py::object, Expr>> undone;  // in the order of the updates
  for (auto& [key, log] : states_) {
    const py::object state = log.var();
    const SideUpdateSet::Span* span = updates.find(log.number);
    if (span == nullptr || state.is_none() || log.node != held_id(state)) continue;
    const std::vector<Entry>& entries = log.entries;
    const auto first = std::ranges::lower_bound(entries, span->first->number, {}, number_of);
    // An earlier pass may have had a bad batch too.
    const Expr& old = first->old->expr();
    const Expr& oldest = entries.front().old->expr();
    undone[number_of(*first)] = {
        state, first == entries.begin() ? old : where(unary("isfinite", old), old, oldest)};
    log.settle(std::ranges::upper_bound(entries, span->last->number, {}, number_of) -
               entries.begin());
  }
  updates.drop_settled();  // the loss may be kept for long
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

std::optional<std::pair<uint64_t, Expr>> SideUpdateLog::unsettled(py::handle state) const {
  const auto found = states_.find(state.ptr());
  if (found == states_.end()) return std::nullopt;
  const State& log = found->second;
  if (log.node != held_id(state) || log.entries.empty()) return std::nullopt;
  return std::pair(log.number, log.entries.front().old->expr());
}

void SideUpdateEffects::stand_in(Node& placeholder) {
  ++last_side_number;
  carry(placeholder, std::make_shared<Update>(Update{last_side_number, last_side_number}));
}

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
  for (const auto& [input, is_updated, numbers, own_old] : sources) {
    const std::vector<Expr> derived = items_at(results, numbers);
    if (is_updated) {
      log.add(vars[input], own_old < 0 ? *old : results[own_old], derived);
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
