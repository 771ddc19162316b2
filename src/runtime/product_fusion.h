// Joins a matrix product with its neighbours, where that pays: see schedule/cuda/products.h.
//
// The product has become a step by the time that a kernel first reads it, and calls the library.
// The fused kernel takes over its work, in the reader's place. It stores the product only if
// something else may want that. It may also take over the kernel that makes an operand, if nothing
// else reads that, or if that is a small norm whose results nothing has used yet. A product that
// gets no epilogue is generated too, for the sake of a prologue, or where the library would be slow
// or lacks it.
#pragma once

#include "runtime/steps.h"
#include "schedule/cuda/products.h"

namespace vj {

class ProductFuser {
 public:
  ProductFuser(const Graph& graph, const Roles& roles, const std::vector<Group>& groups,
               const Target& target, PlanOptions options, StepBuilder& steps);

  // Each of the groups is given in order. If true, its kernel has been added to the builder.
  bool try_fusing(const Group& group, Plan& plan);
  // Once it is a step, either way. A step that copies an operand has no group.
  void note_last_step(Plan& plan, const Group* group = nullptr);
  // After the last.
  void finish(Plan& plan);

 private:
  // A step that could be a prologue.
  struct Maker {
    size_t step;
    const Group* reduces = nullptr;  // its group, unless it is elementwise
    bool is_copy = false;            // of an operand, from the array beneath all its views
  };

  // Of a kernel that is being considered.
  struct Site {
    std::span<const int> products;
    size_t step;  // that it would be
    const Kernel& epilogue;
  };

  int array_of(int operand) const;
  const Gemm& gemm_of(int product, const Plan& plan) const;
  bool share_left_operand(int product, int other, const Plan& plan) const;
  bool are_sole_uses(std::span<const int> products, int side) const;
  bool can_wait_for(const Step& maker, size_t first, const Site& site, const Plan& plan) const;
  std::optional<Prologue> hoisted(const Maker& maker, const Site& site, const Plan& plan);
  ProductOperand ways_to(int side, const Site& site, const Plan& plan);
  std::optional<FusedProduct> schedule(std::vector<Kernel> epilogues, std::span<const int> products,
                                       size_t step, double time_alone, const Plan& plan);
  void restore_aliases(size_t after, Plan& plan);
  void note_maker(const Plan& plan, const Group* group);
  void add_kernel(const FusedProduct& fused, std::span<const int> products, Plan& plan);
  void leave_unfused(int product, Plan& plan);
  bool try_with(int product, const Group& group, Plan& plan);

  const Graph& graph_;
  const Roles& roles_;
  const Target& target_;
  PlanOptions options_;
  StepBuilder& steps_;
  std::map<int, size_t> unread_;  // the steps of products that could be generated, by node
  std::vector<int> declined_;     // of those, by the current group for their cost
  std::map<int, Maker> makers_;   // by each array of theirs
  Aliases displaced_;             // by the last kernel, which makes their base
  // By node.
  std::vector<bool> has_array_;
  std::vector<int> uses_;  // of its array, by groups and in other ways
};

}  // namespace vj
