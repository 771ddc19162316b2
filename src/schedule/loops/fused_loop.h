// A loop of steps as one kernel. Its state falls into *items* that never meet, such as the systems
// of a batch of differential equations. A thread or a block takes one, and keeps it on chip.
#pragma once

#include "graph/step_loop.h"
#include "schedule/describe.h"

namespace vj {

struct FusedLoop {
  int64_t length;
  bool reverse;
  bool is_conditional;
  bool tests_items;                         // each goes on by a flag of its own
  std::map<int, size_t> results = {};       // by the node that is stored, its index
  std::map<int, size_t> first_values = {};  // by the node that is loaded, the carry that it is
};

// The body of a loop that is to be fused, with only what its `wanted` Results need.
struct FusedBody {
  FusedBody(const StepLoop& given, const std::vector<bool>& wanted,
            std::span<const CallOperand> operands);

  // Writes its matrix products as sums. False if it has any other call, or a scan or scatter.
  bool write_out_products();

  FusedLoop described() const;
  bool is_carry(size_t index) const { return index < loop.carries.size(); }
  // How far the next position is in an input, or in a Result's rows.
  int64_t step_of_input(int n) const;
  int64_t step_of_rows(size_t index) const { return padded_row(loop.body[written[index]]); }
  // The node that is a carry before a step. One is added if the body has none.
  int before(size_t carry);
  int tested_carry() const {
    return tests_items ? loop.condition->active : loop.condition->goes_on;
  }
  // A CPU's thread looks for an interrupt only between items.
  bool is_short(int64_t work_of_step) const;

  bool tests_items;
  StepLoop loop;
  const std::vector<bool>& wanted;
  std::span<const CallOperand> operands;
  std::vector<int> written;  // by Result
};

std::vector<Decision> describe(const FusedLoop& loop, int64_t items);

}  // namespace vj
