// State that a forward pass updates on the side, such as BatchNorm's averages. A step that is
// skipped undoes the updates that its loss derives from.
//
// The layer's result carries each update, and so does every node made from that, whether or not it
// keeps its history (graph/side_updates.h). A log has the values that a node could go back to.
#pragma once

#include <map>

#include "bindings/convert.h"

namespace vj {

class SideUpdateLog {
 public:
  static SideUpdateLog& of_process();

  // The Var `state` has just been updated from `old`, and `results` derive from that.
  void add(py::handle state, const Expr& old, std::span<const Expr> results);

  // Settles `updates`, and all earlier ones of their states, by putting each state back where
  // `skips`. Returns those states.
  py::list undo_where(const Expr& skips, SideUpdateSet& updates);

  // The number of a state that has unsettled updates, and its value before them.
  std::optional<std::pair<uint64_t, Expr>> unsettled(py::handle state) const;

 private:
  struct Entry {
    std::shared_ptr<SideUpdateSet::Update> update;
    std::unique_ptr<Var> old;  // so that runtime/retention.h sees it
  };
  struct State {
    void settle(size_t count);
    void forget_unreachable();

    py::weakref var;
    uint64_t number = 0;
    uint64_t node = 0;           // that it holds, unless something else has changed it
    std::vector<Entry> entries;  // the oldest first
  };

  std::map<PyObject*, State> states_;
};

// What a recorded call does with side updates. A compiled call makes no nodes to carry them, so a
// replay works that out for its results alone.
struct SideUpdateEffects {
  struct Source {
    int input;
    bool is_updated;           // by the call; or else it carries earlier updates
    std::vector<int> results;  // that derive from it
    int old = -1;              // the result that it would go back to, if not to the input
  };

  // The placeholder of an input that carries updates gets one in their place.
  static void stand_in(Node& placeholder);

  bool accepts(std::span<const Expr> inputs) const;

  // Once the Vars have their results. `olds` are the sources' nodes from before the call. Returns
  // the Vars that a step may have put back.
  py::list replay(const py::list& vars, std::span<const Expr> olds,
                  std::span<const Expr> results) const;

  size_t steps = 0;   // whose loss derives from a carrier. The first results say if each is skipped
  size_t hidden = 0;  // leading results that no Var gets: those, and then the sources' old values
  std::vector<Source> sources = {};  // the carriers first
};

}  // namespace vj
