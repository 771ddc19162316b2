// Records one call of a function for vj.jit.
//
// The function's graph is built over placeholders: each older Var that it touches is replaced by a
// shadow that holds one. So recording changes no Var, and the first call is a replay like every
// other.
#pragma once

#include <deque>
#include <unordered_map>

#include "bindings/replay.h"

namespace vj {

class Recorder : public VarScope {
 public:
  // The calling thread's, or null.
  static Recorder* current() { return static_cast<Recorder*>(VarScope::current()); }

  // Recording lasts from start to stop, in the calling thread. `give_up` is called if the function
  // takes a gradient that placeholders would get wrong, and must call become_plain.
  void start(py::function give_up);
  void stop();

  // Before stop. Also returns the inputs.
  std::pair<Replay, py::list> finish(const py::list& outputs);

  // Stops, and does to the real Vars what the function has done so far. The Vars that it has made
  // become real too, so the rest of the call is a plain one. Its Python has run only once.
  void become_plain(const std::vector<double>& floats);

  void note_eval() { evaluates_ = true; }
  void note_gradient(std::span<const Expr> outputs, std::span<const Expr> targets);
  void note_step(const Expr& skips, const SideUpdates& of_loss);
  SideUpdateLog& side_updates() { return side_updates_; }

 private:
  struct Input {
    py::object object;
    const Var* real;
    VarType type;
    Expr placeholder;
    Var shadow;  // which the function reads and updates
  };

  struct Step {
    Expr skips;
    SideUpdates of_loss;
  };

  Var& shadow(py::handle object, const Var& var) override;
  SideUpdateEffects side_update_effects(std::vector<Expr>& results) const;

  py::function give_up_;
  std::deque<Input> inputs_;
  std::unordered_map<PyObject*, int> numbers_;  // of the inputs
  std::vector<InputGradient> gradients_;
  SideUpdateLog side_updates_;
  std::vector<Step> steps_;  // whose losses derive from a carrier
  Recording recording_;
  uint64_t last_older_id_ = 0;
  bool evaluates_ = false;
};

}  // namespace vj
