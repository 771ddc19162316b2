// State that a forward pass updates on the side, such as BatchNorm's averages. A step that is
// skipped undoes the updates that its loss derives from.
//
// Each update has a number. The layer's result carries it, and so does every node made from that,
// whether or not it keeps its history (Node::side_updates). A log has the values to go back to.
#pragma once

#include <map>

#include "bindings/convert.h"

namespace vj {

class SideUpdateLog {
 public:
  static SideUpdateLog& of_process();

  // The Var `state` has just been updated from `old`, and `results` derive from that.
  void add(py::handle state, const Expr& old, std::span<const Expr> results);

  // Settles those of `updates` that no step has met yet, by putting each state back where `skips`.
  // Returns those states.
  py::list undo_where(const Expr& skips, const IdSet& updates);

  // The updates of `state` that are not settled, if the first was made over `old`.
  IdSet unsettled(py::handle state, const Node& old) const;

 private:
  struct Entry {
    uint64_t number;
    std::unique_ptr<Var> old;            // so that runtime/retention.h sees it
    std::weak_ptr<const IdSet> carried;  // expires with the layer's result
  };
  struct State {
    py::weakref var;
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
  };

  // The placeholder of an input that carries updates gets one number in their place.
  static void stand_in(Node& placeholder);

  bool accepts(std::span<const Expr> inputs) const;

  // Once the Vars have their results. `olds` are the sources' nodes from before the call. Returns
  // the Vars that a step may have put back.
  py::list replay(const py::list& vars, std::span<const Expr> olds,
                  std::span<const Expr> results) const;

  size_t steps = 0;  // whose loss derives from a carrier. The first results say if each is skipped
  std::vector<Source> sources = {};  // the carriers first
};

}  // namespace vj
