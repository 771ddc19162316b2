// A loop of steps is a Call that runs a graph of its own again and again, as scan and while_loop
// do.
//
// Its operands are the first value of each *carry*, then the arrays that it reads, and last a
// Constant with the fault of each check. Its Results are the last value of each carry, and then
// arrays with a *row* for each position. Carries and rows are dense vectors.
#pragma once

#include <optional>

#include "common/sizes.h"
#include "graph/graph.h"

namespace vj {

inline constexpr int64_t kUnbounded = -1;  // a length

// Of such a Call, whose attachment is its StepLoop. Equal numbers mean equal loops.
struct StepLoopAttributes {
  int64_t body;

  VJ_ATTRIBUTES(body)
};

// Nodes are those of the body, and -1 where there is none.
struct StepLoop {
  struct Carry {
    int before, after;  // a step
  };

  struct Read {
    int node;        // an input, or a Constant
    bool is_sliced;  // each step has the part at its position along the first axis
  };

  // These number carries. Rows at the positions that are not reached are zero.
  struct Condition {
    int goes_on;   // a bool, which is tested before each step
    int position;  // an int64, which each step moves on by one
    int active;    // -1, or a bool for each of several items that a step leaves alone where false
  };

  Graph body;
  int64_t length;  // of what is sliced, and the most steps that it takes
  bool reverse;
  std::optional<Condition> condition = {};
  std::vector<Carry> carries = {};
  std::vector<Read> reads = {};
  std::vector<int> rows = {};
  std::vector<int> checks = {};

  // What a step gives for each Result.
  std::vector<int> written() const {
    std::vector<int> all = map_to_vector(carries, &Carry::after);
    all.insert(all.end(), rows.begin(), rows.end());
    return all;
  }
  size_t operand_of_read(size_t read) const { return carries.size() + read; }
  size_t operand_of_check(size_t check) const { return carries.size() + reads.size() + check; }
};

// Each row is padded, so that kernels may store it as they do an array.
inline int64_t padded_row(const NodeSpec& row) {
  return round_up(row.bytes(), kVectorBytes) / size_of(row.dtype);
}

// A number that no other loop has had, unless it had an equal `key`.
int64_t number_of_loop(Dims key);

// Without what the `wanted` Results do not need. If it `tests_items`, each item goes on for as long
// as it is active, and nothing needs `goes_on`.
StepLoop pruned(StepLoop loop, const std::vector<bool>& wanted, bool tests_items = false);

}  // namespace vj
