// One call of a recorded function, compiled so that it can run again without making its nodes.
//
// A deep model's step has tens of thousands, and making, hashing and freeing them takes about as
// long as its kernels. But if evaluation leaves no history, only the results can be seen
// afterwards. So only they get nodes, and the plan gets a static layout, in which the old values of
// the Vars that the call updates are donated.
#pragma once

#include <unordered_map>

#include "runtime/executable.h"

namespace vj {

struct CallInputs {
  std::vector<Expr> nodes;    // the call's sources, and what those that are pending need
  std::vector<int> replaced;  // those of them whose Vars get the call's last results, in order
};

class CompiledCall {
 public:
  // Of the pending graph from `inputs` to `results`, or null if that cannot be done.
  static std::shared_ptr<CompiledCall> compile(const CallInputs& inputs,
                                               std::span<const Expr> results);

  // The results with their values, for inputs of the same structure. Unset, with nothing changed,
  // if another thread got to the inputs first.
  std::optional<std::vector<Expr>> run(const CallInputs& inputs);

 private:
  // The call's own nodes are numbered with its inputs first, then the results that are new.
  using Numbers = std::unordered_map<const Node*, int>;

  struct NewResult {
    NodeSpec spec;
    // The nearest nodes that a gradient would flow to, so that it knows which history it has lost.
    std::vector<int> history;
  };

  bool describe_results(std::span<const Expr> results, Numbers& numbers, size_t graph_size);
  Signature bind(std::span<const Expr> nodes, const Numbers& numbers, const CallInputs& inputs);

  Device device_;
  std::optional<Executable> executable_;
  std::vector<NewResult> new_results_;
  std::vector<int> results_;
  // By the plan's numbers: the call's own number for a node, or else -1 and its entry.
  std::vector<int> own_;
  std::vector<CallFrame::Entry> constants_;
};

}  // namespace vj
