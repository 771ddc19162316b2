// A recorded call. Replaying it adds the nodes that the function would have, so the results fuse,
// differentiate, report faults and find their plan like any others. A call that launches its
// results and leaves no history can do without: see jit/compiled_call.h.
#pragma once

#include "autodiff/cuts.h"
#include "bindings/convert.h"
#include "bindings/side_updates.h"
#include "graph/subgraph.h"
#include "jit/call_cache.h"
#include "jit/inputs.h"
#include "ops/recording.h"

namespace vj {

// Its inputs are the Vars that the function used and did not make, passed in or not. No Var is two
// of them.
class Replay {
 public:
  struct Output {
    bool is_input;
    int number;  // of that input, or of a new Var
  };
  struct Update {
    int input;
    bool rebound;
    Marking marking;
  };

  // The subgraph takes the inputs, then the variables. It gives the steps' `skips`, the new Vars,
  // those rebound, then the collectives.
  struct Effects {
    std::vector<VarType> inputs;
    std::vector<Condition> conditions;
    std::vector<Variable> variables;
    std::vector<Output> outputs;
    std::vector<bool> new_marks;
    std::vector<Update> updates;
    SideUpdateEffects side_updates;
    std::vector<InputGradient> gradients;
    Cuts cuts;
    size_t collectives = 0;
    uint64_t draws = 0;
    std::optional<RandomState> reseeded;
    bool evaluates = false;
  };

  Replay(Subgraph graph, Effects effects)
      : graph_(std::move(graph)), effects_(std::move(effects)) {}

  enum class Refusal : uint8_t { OtherVar, OtherFloat, Gradient };

  // The outputs, or else a Refusal, with nothing done. `inputs` may go on past the Vars. With
  // `stays_pending` nothing is evaluated.
  py::object run(const py::list& inputs, std::span<const double> floats,
                 bool stays_pending = false) const;

  // A rule may hold the module whose jitted method holds this. See bindings/cycles.h.
  int traverse(visitproc visit, void* arg) const;

 private:
  bool launches() const;

  Subgraph graph_;
  Effects effects_;
  mutable CallCache calls_;
};

}  // namespace vj
