// Records one call of a function for vj.jit.
//
// The function's graph is built over stand-ins. Its arguments are new Vars that hold them, and each
// older Var that it touches is replaced by a shadow. So recording changes nothing outside, and the
// first call is a replay like every other.
#pragma once

#include <deque>
#include <unordered_map>

#include "bindings/replay.h"

namespace vj {

class Recorder : public VarScope {
 public:
  // The calling thread's, or null.
  static Recorder* current() { return static_cast<Recorder*>(VarScope::current()); }

  // Recording lasts from start to stop, in the calling thread. Returns what the function is to be
  // given in the place of `arguments`.
  py::list start(const py::list& arguments);
  void stop();

  // Before stop. Also returns the Vars that the function closes over.
  std::pair<Replay, py::list> finish(const py::list& outputs);

  void note_eval() { evaluates_ = true; }
  void note_gradient(std::span<const Expr> outputs, std::span<const Expr> targets);

 private:
  struct Input {
    py::object object;  // as the function sees it
    Expr stand_in;
    Marking marking;
    Var* var;  // which the function reads and updates
  };

  Var& shadow(py::handle object, const Var& var) override;

  std::vector<Input> inputs_;  // the arguments, then the Vars closed over
  size_t argument_count_ = 0;
  std::deque<Var> shadows_;
  std::unordered_map<PyObject*, int> numbers_;  // of the inputs
  std::vector<Replay::Gradient> gradients_;
  Recording recording_;
  uint64_t last_older_id_ = 0;
  bool evaluates_ = false;
};

}  // namespace vj
