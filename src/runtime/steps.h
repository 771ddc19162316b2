// Turns the kernels of a group into a Step: which arrays it makes, what they derive from, and how
// many bytes it moves. A call's own op makes its launches.
#pragma once

#include <map>

#include "runtime/plan.h"
#include "schedule/stream/schedule.h"

namespace vj {

// Groups must be given in the order that they run, since each decides the layout of what it stores.
class StepBuilder {
 public:
  StepBuilder(const Graph& graph, const Roles& roles, const Target& target, bool explains);

  // By node, once it is in memory.
  std::vector<Dims>& strides() { return strides_; }

  // A kernel starts at the end of its large arrays where the last to use them stopped, since that
  // part is still in the cache.
  void choose_direction(const Kernel& kernel, Schedule& schedule);

  // These add to the step that is being built.
  void add_kernel(const Kernel& kernel, const Schedule& schedule, Launches launches,
                  std::span<const Step::Output> products = {});
  // After the kernels of one array. Those from `first_part` on write separate parts of it.
  void finish_update(Donation donation, size_t first_part);
  // A kernel that also does the work of earlier steps: the `calls` of its products, which are left
  // with the aliases that still have a base, and the `makers` of the operands that it computes.
  // Returns the aliases whose base is now made by this step.
  Aliases add_product(std::span<Step* const> calls, std::span<Step* const> makers,
                      const Kernel& epilogue, const Schedule& schedule, Launches launches);
  // A kernel that only adds an array to the result of a library `call`, which then does that too.
  void add_sum_with(Step& call, const Kernel& sum, int addend);
  void add_call(int call);
  // The first makes a stream's operands ready, and the second adds it.
  CallSite open_call(int call);
  void add_stream(int call, const Kernel& kernel, const StreamSchedule& schedule,
                  Launches launches);
  // Likewise for a loop.
  void add_loop(int call, Step loop);
  void add_fusing_call(int call, const Kernel& prologue, const Kernel& epilogue,
                       const CallSchedule& schedule, CallFunctor functor);

  Step finish(const Group& group);

  // A step with no launch, for the views that no other step has given a value.
  Step remaining_aliases();

 private:
  void add_launches(Launches added);
  void add_work(const Kernel& kernel);
  void take_over(Step& earlier);
  Step::Output& add_output(int n);
  void add_alias(int n);
  CallOperand operand(int n) const;
  CallSite site_of(int call, Step::Output& result);

  const Graph& graph_;
  const Roles& roles_;
  const Target& target_;
  bool explains_;
  Step step_;
  std::vector<Dims> strides_;
  std::vector<bool> aliased_;
  std::set<int> last_used_;  // the large arrays of the last kernel that had any
  bool was_backwards_ = false;
  std::map<int, std::vector<int>> results_;  // by call: the nodes that it gives values to
};

}  // namespace vj
