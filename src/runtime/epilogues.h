// Makes a kernel the epilogue of a matrix product that it is the first to read, where that pays.
//
// The product has become a step by then, which calls the library. The fused kernel takes over its
// work, in the reader's place. It stores the product only if something else may want that. A
// product that gets no epilogue is generated too, where the library would be slow or lacks it.
#pragma once

#include "runtime/steps.h"
#include "schedule/cuda/products.h"

namespace vj {

class EpilogueFuser {
 public:
  EpilogueFuser(const Graph& graph, const Roles& roles, const std::vector<Group>& groups,
                const Target& target, PlanOptions options, StepBuilder& steps);

  // Each of the groups is given in order. If true, its kernel has been added to the builder.
  bool try_fusing(const Group& group, Plan& plan);
  // Once it is a step, either way.
  void note_last_step(Plan& plan);
  // After the last.
  void finish(Plan& plan);

 private:
  std::optional<FusedProduct> schedule(Kernel epilogue, const Gemm& gemm, double time_alone) const;
  void leave_unfused(int product, Plan& plan);
  bool try_with(int product, const Group& group, Plan& plan);

  const Graph& graph_;
  const Roles& roles_;
  const Target& target_;
  PlanOptions options_;
  StepBuilder& steps_;
  std::map<int, size_t> unread_;  // the steps of products that could be generated, by node
  std::vector<int> declined_;     // of those, by the current group for their cost
  // By node.
  std::vector<bool> has_array_;
  std::vector<int> uses_;  // of its array, by groups and in other ways
};

}  // namespace vj
